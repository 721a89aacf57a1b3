"""Plots one user's speed against the total."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from sglrig.base.console import printable
from sglrig.measure.bench.agent.results import AgentPoint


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
