"""One point of the agent workload: writes its sessions, replays them, and reads the workers' counters."""

import json
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from sglrig.base.errors import Failed
from sglrig.base.paths import cache_dir
from sglrig.base.processes import run_step
from sglrig.measure.bench.agent.results import AgentPoint, Round
from sglrig.measure.bench.agent.workload import Writer
from sglrig.measure.bench.measure import client_environment, client_runtime
from sglrig.measure.server import VERIFY_HINT, Subject
from sglrig.verify.exchange import PATHS
from sglrig.verify.key import excerpt
from sglrig.verify.server import Server
from sglrig.verify.settings import listed_workers
from sglrig.verify.transport import Flood

_REPLAY = Path(__file__).with_name("replay.py")
_WARM_UP_TURNS = 2
_TOKENS, _STEPS = "sglang:generation_tokens_total", "sglang:spec_verify_calls_total"


def measure(subject: Subject, writer: Writer, sessions: int, rounds: int, seconds: float) -> AgentPoint:
    """Runs a short round to warm the server up, and then the rounds that count."""
    workload, title = writer.workload, f"{sessions} session{'s' * (sessions > 1)}"
    job = {
        "url": subject.url + PATHS["chat"],
        "model": subject.model,
        "output_tokens": workload.output_tokens,
        "rounds": [writer.round(sessions, turns) for turns in (_WARM_UP_TURNS, *[workload.turns] * rounds)],
    }
    python, before = str(client_runtime() / "bin/python"), subject.ask(lambda one: _counters(one, subject))
    with tempfile.TemporaryDirectory(prefix="sglrig-bench-") as scratch:
        asked, answered = Path(scratch, "sessions.json"), Path(scratch, "turns.json")
        asked.write_text(json.dumps(job))
        argv = [python, "-P", str(_REPLAY), str(asked), str(answered)]
        run_step(f"Measure {title}", argv, cache_dir() / "logs/bench.log", client_environment(), seconds)
        done = json.loads(answered.read_text())
    if errors := [turns[0]["error"] for turns in done[-1]["sessions"] if "error" in turns[0]]:
        raise Failed(f"a request failed in {len(errors)} of {title}", VERIFY_HINT, excerpt(errors[0], 400))
    counted = subject.ask(lambda one: _counters(one, subject)) - before
    accept_length = counted[_TOKENS] / counted[_STEPS] if counted[_STEPS] else None
    try:
        return AgentPoint.of([Round.model_validate(one) for one in done[1:]], workload, accept_length)
    except ValidationError:
        raise Failed(f"an answer's usage at {title} has no count of its tokens", VERIFY_HINT) from None


async def _counters(server: Server, subject: Subject) -> Counter[str]:
    """Adds up the counters of the workers that verify drafts. A prefill worker is not one of them."""
    total: Counter[str] = Counter()
    for address in subject.target.workers or await listed_workers(server) or [server.address]:
        own: Counter[str] = Counter()
        with suppress(httpx2.HTTPError, Flood, ValueError, OverflowError):
            answer = await server.http.get(f"{address.from_here}/metrics", timeout=30)
            for family in text_string_to_metric_families(answer.text):
                for sample in (one for one in family.samples if one.name in (_TOKENS, _STEPS)):
                    own[sample.name] += int(sample.value)
        if own[_STEPS]:
            total += own
    return total
