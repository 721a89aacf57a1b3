"""Measures how the first penalty stalls another stream. Run it as `python -m benchmarks.warmup`."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import httpx2
import yaml

from sglrig.base.console import table
from sglrig.deploy.run import started
from sglrig.plan import make_plan
from sglrig.plan.model import Plan

_TOKENS, _PENALTY_AFTER = 60, 10
_ASKED = {"model": "smollm2", "messages": [{"role": "user", "content": "Tell a story."}], "ignore_eos": True}


def gaps_beside_a_penalty(plan: Plan) -> list[float]:
    """Returns the seconds between one stream's tokens, while another request asks for a penalty."""
    arrivals, path = [], "/v1/chat/completions"
    with (
        httpx2.Client(base_url=plan.url, trust_env=False, timeout=600) as http,
        ThreadPoolExecutor(1) as pool,
    ):
        with http.stream("POST", path, json=_ASKED | {"stream": True, "max_tokens": _TOKENS}) as stream:
            for _ in (line for line in stream.iter_lines() if line.startswith("data: {")):
                arrivals.append(time.monotonic())
                if len(arrivals) == _PENALTY_AFTER:
                    other = pool.submit(
                        http.post, path, json=_ASKED | {"max_tokens": 8, "repetition_penalty": 1.2}
                    )
        other.result().raise_for_status()
    return [later - earlier for earlier, later in pairwise(arrivals)]


def main() -> None:
    rows: list[tuple[object, ...]] = [("WARM-UP", "START", "MEDIAN GAP", "LONGEST GAP", "RATIO")]
    runs: dict[str, dict[str, Any]] = {"off": {"warmups": False}, "default": {}}
    for name, args in runs.items():
        with tempfile.TemporaryDirectory() as folder:
            host = {"ssh": "local", "card": "cpu", "profile": "smollm2", "workers": [{"role": "both"}]}
            env = {"TORCHINDUCTOR_CACHE_DIR": folder}  # as on a new host
            path, began = Path(folder, "warmup.yml"), time.monotonic()
            path.write_text(yaml.safe_dump(host | {"args": args, "env": env}))
            with started(plan := make_plan(str(path))):
                start, gaps = time.monotonic() - began, gaps_beside_a_penalty(plan)
        usual, longest = median(gaps), max(gaps)
        rows.append((name, f"{start:.0f} s", f"{usual:.2f} s", f"{longest:.2f} s", f"{longest / usual:.0f}"))
    print(table(rows))


if __name__ == "__main__":
    main()
