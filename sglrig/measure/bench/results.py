"""A run of the synthetic benchmark: as it is stored, as a table and as a plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Self

from matplotlib.figure import Figure
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from sglrig.base.console import printable, table
from sglrig.measure.bench.run import BenchmarkRun

FAR_ABOVE = 1.5
SHORT_PROMPT = 2048


class Point(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    concurrency: PositiveInt
    prompt_tokens: PositiveInt  # as asked for, so that two runs' points match
    counted_prompt_tokens: int  # by the server
    output_tokens: PositiveInt
    requests: int
    first_token_ms: PositiveFloat  # each time is a median, unless it says p99
    first_token_p99_ms: PositiveFloat
    per_token_ms: PositiveFloat
    per_token_p99_ms: PositiveFloat
    tokens_per_second: PositiveFloat  # of output, over all the requests

    @property
    def load(self) -> tuple[int, int, int]:
        return self.prompt_tokens, self.concurrency, self.output_tokens


class SyntheticRun(BenchmarkRun):
    folder = "bench"
    load_names: ClassVar = ["prompt", "at once"]
    figures: ClassVar = {
        "first_token_ms": "first token, ms",
        "per_token_ms": "per token, ms",
        "tokens_per_second": "tokens/s",
    }
    same_loads = "measure both with the same --concurrency, --prompt-tokens and --output-tokens"

    points: list[Point] = Field(default_factory=list)

    def by_load(self) -> dict[tuple[object, ...], Point]:
        return {point.load: point for point in self.points}

    def as_table(self) -> str:
        rows = [
            [
                f"{point.counted_prompt_tokens}",
                f"{point.concurrency}",
                f"{point.first_token_ms:.0f} ({point.first_token_p99_ms:.0f})",
                f"{point.per_token_ms:.1f} ({point.per_token_p99_ms:.1f})",
                f"{point.tokens_per_second:.0f}",
            ]
            for point in self.points
        ]
        heads = ["prompt", "at once", "first token, ms (p99)", "per token, ms (p99)", "tokens/s"]
        return f"{self.label}\n{table([heads, *rows], right=range(len(heads)))}"

    def warnings(self, earlier: Self | None) -> Iterator[str]:
        """Warns of slower tokens. A short prompt at the least load shows the cost of one decode step."""
        before = earlier.by_load() if earlier else {}
        short = [one for one in self.points if one.load in before and one.prompt_tokens <= SHORT_PROMPT]
        for now in sorted(short, key=lambda one: one.load)[:1]:
            then = before[now.load].per_token_ms
            if earlier and (ratio := now.per_token_ms / then) > FAR_ABOVE:
                yield (
                    f"at a short prompt a token takes {now.per_token_ms:.1f} ms, "
                    f"{ratio:.1f} x the {then:.1f} ms of {earlier.label}\n"
                    "  help: look for other load, then for CUDA graphs or speculative decoding that are off, "
                    "and a kernel that fell back"
                )

    def draw(self, path: Path, earlier: Self | None) -> None:
        """Draws each figure against the concurrency, with a line for each prompt length."""
        runs = {"solid": self} | ({"dashed": earlier} if earlier else {})
        points = [point for run in runs.values() for point in run.points]
        lengths, loads = sorted({p.prompt_tokens for p in points}), sorted({p.concurrency for p in points})
        figure = Figure(figsize=(12, 4.4), layout="constrained")
        for panel, (name, title) in zip(
            figure.subplots(1, len(self.figures)), self.figures.items(), strict=True
        ):
            for style, run in runs.items():
                for colour, length in enumerate(lengths):
                    line = sorted(
                        (p.concurrency, getattr(p, name)) for p in run.points if p.prompt_tokens == length
                    )
                    label = f"{length:,} tokens" if style == "solid" and name == "first_token_ms" else None
                    panel.plot(
                        *zip(*line, strict=True), marker="o", ls=style, color=f"C{colour}", label=label
                    )
            panel.set(title=title, xlabel="requests at once", xscale="log")
            panel.set_xticks(loads, map(str, loads))
            panel.set_xticks([], minor=True)
            panel.set_ylim(bottom=0)
            panel.grid(alpha=0.3)
        figure.legend(title="prompt", loc="outside right center")
        figure.suptitle(
            "\n".join(printable(f"{style}: {run.label}") for style, run in runs.items()), parse_math=False
        )
        figure.savefig(path)
