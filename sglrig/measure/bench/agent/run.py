"""A run of the agent workload: as it is stored, as a table and as a plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field

from sglrig.base.console import table
from sglrig.measure.bench.agent.plot import draw
from sglrig.measure.bench.agent.results import AgentPoint
from sglrig.measure.bench.agent.workload import Workload
from sglrig.measure.bench.run import BenchmarkRun


class AgentRun(BenchmarkRun):
    folder = "bench-agent"
    load_names: ClassVar = ["sessions"]
    figures: ClassVar = {
        "first_turn_ms": "first turn, ms",
        "later_turns_ms": "later turns, ms",
        "user_tokens_per_second": "tokens/s a user",
        "tokens_per_second": "tokens/s in all",
    }
    same_loads = "measure the second with --against the first, and the same --concurrency"
    command: ClassVar[str] = "bench --workload agent"
    noun: ClassVar[str] = "a run of the agent workload"

    kind: Literal["agent"] = "agent"
    workload: Workload
    points: list[AgentPoint] = Field(default_factory=list)

    def by_load(self) -> dict[tuple[object, ...], AgentPoint]:
        return {(point.concurrency, str(self.workload)): point for point in self.points}

    def as_table(self) -> str:
        heads = ["sessions", "first turn, ms", "later turns, ms (p90)", "tokens/s a user", "tokens/s in all"]
        rows = [
            [
                f"{point.concurrency}",
                f"{point.first_turn_ms:.0f}",
                f"{point.later_turns_ms:.0f} ({point.later_turns_p90_ms:.0f})",
                f"{point.user_tokens_per_second:.1f}",
                f"{point.tokens_per_second:.1f}",
                "-" if point.cache_hit_rate is None else f"{point.cache_hit_rate:.0%}",
                "-" if point.accept_length is None else f"{point.accept_length:.2f}",
                f"{point.sessions_on_target} of {point.sessions}",
            ]
            for point in self.points
        ]
        body = table([[*heads, "cached", "accept length", "on target"], *rows], right=range(8))
        return f"{self.label}\n{self.workload}\n{body}\n{self._on_target()}"

    def _on_target(self) -> str:
        held = 0
        for point in self.points:
            if point.sessions_on_target < point.sessions:
                break
            held = point.concurrency
        first, speed = self.workload.first_token_seconds, self.workload.tokens_per_second
        outcome = (
            f"All sessions hold it, up to {held} at once." if held else "The lowest load already misses it."
        )
        return f"The target for each turn is a first token in {first:g} s, and {speed:g} tokens/s. {outcome}"

    def warnings(self, earlier: Self | None) -> Iterator[str]:
        if not any(point.cache_hit_rate for point in self.points):
            yield "no token was cached: the prefix cache is off, or the server does not report it"

    def draw(self, path: Path, earlier: Self | None) -> None:
        before = {f"from {earlier.label}": earlier.points} if earlier else {}
        draw(path, self.model, {self.label: self.points} | before, before)
