"""Draws each figure against the concurrency, with a line for each prompt length."""

from pathlib import Path

from matplotlib.figure import Figure

from sglrig.base.console import printable
from sglrig.base.errors import Refused
from sglrig.measure.bench.report import FIGURES
from sglrig.measure.bench.results import SyntheticRun

SUFFIXES = (".svg", ".png", ".pdf")


def check_plot(path: Path | None) -> None:
    if path and (path.suffix.lower() not in SUFFIXES or not path.parent.is_dir()):
        raise Refused(f"cannot draw {path}", f"name a {' or '.join(SUFFIXES)} file, in a folder that exists")


def draw(path: Path, later: SyntheticRun, earlier: SyntheticRun | None = None) -> None:
    runs = {"solid": later} | ({"dashed": earlier} if earlier else {})
    points = [point for run in runs.values() for point in run.points]
    lengths, loads = sorted({p.prompt_tokens for p in points}), sorted({p.concurrency for p in points})
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for panel, (name, title) in zip(figure.subplots(1, len(FIGURES)), FIGURES.items(), strict=True):
        for style, run in runs.items():
            for colour, length in enumerate(lengths):
                line = sorted(
                    (p.concurrency, getattr(p, name)) for p in run.points if p.prompt_tokens == length
                )
                label = f"{length:,} tokens" if style == "solid" and name == "first_token_ms" else None
                panel.plot(*zip(*line, strict=True), marker="o", ls=style, color=f"C{colour}", label=label)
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
