"""Runs of the agent workload as tables, and as a plot of one user's speed against the total."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from sglrig.base.console import printable
from sglrig.measure.bench.agent.results import AgentPoint, AgentRun
from sglrig.measure.bench.report import aligned, change

_COMPARED = {
    "first_turn_ms": "first turn, ms",
    "later_turns_ms": "later turns, ms",
    "user_tokens_per_second": "tokens/s a user",
    "tokens_per_second": "tokens/s in all",
}


def table(run: AgentRun) -> str:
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
        for point in run.points
    ]
    body = aligned([[*heads, "cached", "accept length", "on target"], *rows])
    return f"{run.label}\n{run.workload}\n{body}\n{_on_target(run)}"


def _on_target(run: AgentRun) -> str:
    held = 0
    for point in run.points:
        if point.sessions_on_target < point.sessions:
            break
        held = point.concurrency
    first, speed = run.workload.first_token_seconds, run.workload.tokens_per_second
    outcome = f"All sessions hold it, up to {held} at once." if held else "The lowest load already misses it."
    return f"The target for each turn is a first token in {first:g} s, and {speed:g} tokens/s. {outcome}"


def shared_points(earlier: AgentRun, later: AgentRun) -> list[tuple[AgentPoint, AgentPoint]]:
    before = {point.concurrency: point for point in earlier.points}
    same_work = str(earlier.workload) == str(later.workload)
    return [(before[one.concurrency], one) for one in later.points if same_work and one.concurrency in before]


def comparison(earlier: AgentRun, later: AgentRun) -> str:
    rows = [
        [f"{now.concurrency}", *(change(getattr(then, name), getattr(now, name)) for name in _COMPARED)]
        for then, now in shared_points(earlier, later)
    ]
    return f"from {earlier.label}\nto   {later.label}\n{aligned([['sessions', *_COMPARED.values()], *rows])}"


def draw(
    path: Path, title: str, lines: Mapping[str, Sequence[AgentPoint]], dashed: Collection[str] = ()
) -> None:
    """Draws a line for each name. A point's label is its sessions, and its bar spans its rounds."""
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    panel = figure.subplots()
    for number, (name, points) in enumerate(lines.items()):
        x, y = [one.user_tokens_per_second for one in points], [one.tokens_per_second for one in points]
        below = [one.tokens_per_second - min(one.rounds) for one in points]
        above = [max(one.rounds) - one.tokens_per_second for one in points]
        style = {"marker": "os^"[number // 10 % 3], "ls": "dashed" if name in dashed else "solid"}
        panel.errorbar(x, y, [below, above], capsize=3, label=_plain(name), **style)  # type: ignore[arg-type]
        for point, at in zip(points, zip(x, y, strict=True), strict=True):
            panel.annotate(str(point.concurrency), at, xytext=(5, 5), textcoords="offset points", fontsize=8)
    panel.set(title=_plain(title), xlabel="tokens/s for one user", ylabel="tokens/s in all")
    panel.set_xlim(left=0)
    panel.set_ylim(bottom=0)
    panel.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path)


def _plain(text: str) -> str:
    return printable(text).replace("$", r"\$")
