"""One point of a benchmark: writes the prompts, runs bench_serving on them, and reads its figures."""

import json
import shutil
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from random import Random

from pydantic import ValidationError

from sglrig.base.errors import Failed
from sglrig.measure.bench.results import Point
from sglrig.measure.server import VERIFY_HINT, run_client
from sglrig.runtime.build import SCRIPTED_WEIGHTS
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.filler import filler
from sglrig.verify.key import excerpt

_LEAST_REQUESTS = 4
_REQUEST = "Write a long story about these shipments."
_FIGURES = {
    "first_token_ms": "median_ttft_ms",
    "first_token_p99_ms": "p99_ttft_ms",
    "per_token_ms": "median_tpot_ms",
    "per_token_p99_ms": "p99_tpot_ms",
    "tokens_per_second": "output_throughput",
}


@dataclass(frozen=True)
class Meter:
    runtime: Path
    endpoint: Endpoint
    tokens_per_line: float
    output_tokens: int
    seconds: int

    def measure(self, concurrency: int, prompt_tokens: int) -> Point:
        requests, title = max(_LEAST_REQUESTS, 2 * concurrency), f"{prompt_tokens} tokens x {concurrency}"
        with tempfile.TemporaryDirectory(prefix="sglrig-bench-") as scratch:
            folder = Path(scratch)
            self._write_prompts(folder / "prompts.jsonl", requests, prompt_tokens)
            self._write_tokenizer(folder)
            words = self._arguments(folder, concurrency, requests)
            run_client(self.endpoint, f"Measure {title}", self.runtime, words, self.seconds)
            figures = json.loads((folder / "figures.jsonl").read_text())
        if errors := [error for error in figures["errors"] if error]:
            raise Failed(
                f"{len(errors)} of {requests} requests failed at {title}",
                VERIFY_HINT,
                excerpt(errors[0], 400),
            )
        # bench_serving takes a stream that breaks off for a whole one. Only a whole one has the usage.
        if min(figures["input_lens"]) == 1:
            raise Failed(f"a stream at {title} ended without its usage", VERIFY_HINT)
        try:
            return Point(
                concurrency=concurrency,
                prompt_tokens=prompt_tokens,
                counted_prompt_tokens=round(statistics.median(figures["input_lens"])),
                output_tokens=self.output_tokens,
                requests=requests,
                **{ours: figures[theirs] for ours, theirs in _FIGURES.items()},
            )
        except ValidationError:
            raise Failed(f"bench_serving measured no time at {title}", VERIFY_HINT) from None

    def _write_prompts(self, path: Path, requests: int, tokens: int) -> None:
        """Writes unseeded prompts, so that none is in the prefix cache, not even from an earlier run."""
        lines, random = max(1, round(tokens / self.tokens_per_line) - 1), Random()
        with path.open("w") as file:
            for _ in range(requests):
                message = {"role": "user", "content": "\n".join([*filler(lines, random), _REQUEST])}
                print(json.dumps({"messages": [message], "max_tokens": self.output_tokens}), file=file)

    def _write_tokenizer(self, folder: Path) -> None:
        """Writes a tokenizer.

        bench_serving insists on one, though the server's own counts replace what it counts.
        """
        shutil.copy(self.runtime / SCRIPTED_WEIGHTS / "tokenizer.json", folder)
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": "-"}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))

    def _arguments(self, folder: Path, concurrency: int, requests: int) -> list[str]:
        options = {
            "backend": "sglang-oai-chat",
            "base-url": self.endpoint.address.from_here,
            # It runs the code of whatever `model` names, so that is never a name from the server.
            "model": folder,
            "tokenizer": folder,
            "served-model-name": self.endpoint.model_name,
            "dataset-name": "openai",
            "dataset-path": folder / "prompts.jsonl",
            "num-prompts": requests,
            "max-concurrency": concurrency,
            "warmup-requests": 0,  # it would put the first prompt in the prefix cache
            "extra-request-body": json.dumps({"stream_options": {"include_usage": True}}),
            "output-file": folder / "figures.jsonl",
        }
        module = ["-m", "sglang.benchmark.serving"]
        return [*module, "--output-details", "--disable-tqdm", *(f"--{k}={v}" for k, v in options.items())]
