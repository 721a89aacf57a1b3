"""`sglrig bench` and `sglrig compare`, for the synthetic workload."""

import re
from dataclasses import dataclass
from pathlib import Path

from sglrig.base.console import note, say
from sglrig.base.errors import Refused
from sglrig.base.paths import data_dir
from sglrig.host.endpoints import open_endpoint
from sglrig.measure.bench import report
from sglrig.measure.bench.measure import MOST_TOKENS_AT_ONCE, Meter, client_runtime
from sglrig.measure.bench.plot import check_plot, draw
from sglrig.measure.bench.results import SyntheticRun, last_run, load
from sglrig.measure.server import survey
from sglrig.verify.filler import tokens_per_line

_MOST_POINTS = 64


@dataclass(frozen=True)
class Grid:
    concurrencies: list[int]
    prompt_tokens: list[int]
    output_tokens: int
    seconds: int


def grid(concurrency: str, prompt_tokens: str, output_tokens: int, seconds: int) -> Grid:
    loads, lengths = (
        numbers("concurrency", concurrency, 1, 512),
        numbers("prompt-tokens", prompt_tokens, 64, 10**6),
    )
    if len(loads) * len(lengths) > _MOST_POINTS or loads[-1] * lengths[-1] > MOST_TOKENS_AT_ONCE:
        raise Refused(
            f"a run has at most {_MOST_POINTS} points, and {MOST_TOKENS_AT_ONCE:,} prompt tokens at once",
            "shorten --concurrency or --prompt-tokens",
        )
    return Grid(loads, lengths, output_tokens, seconds)


def numbers(flag: str, typed: str, least: int, most: int) -> list[int]:
    words = [re.fullmatch(r"([0-9]{1,7})(k?)", word) for word in typed.lower().replace(",", " ").split()]
    numbers = sorted({int(word[1]) * (1024 if word[2] else 1) if word else 0 for word in words})
    if not numbers or numbers[0] < least or numbers[-1] > most:
        raise Refused(
            f"--{flag} is {typed!r}", f"list numbers from {least} to {most}, as in {least},{4 * least}"
        )
    return numbers


def bench(
    name: str, ssh: str | None, model: str | None, grid: Grid, out: Path | None, against: Path | None
) -> None:
    earlier, folder = load(against) if against else None, out or data_dir() / "bench"
    with open_endpoint(name, ssh, model) as target:
        subject = survey(target, model)
        lengths, run = _that_fit(grid, subject.context), subject.new(SyntheticRun)
        earlier, path = earlier or last_run(folder, run.target, run.model), run.path_in(folder)
        # Counting the tokens warms the server up too.
        per_line = subject.ask(lambda server: tokens_per_line(server, subject.model))
        meter = Meter(client_runtime(), subject.url, run.model, per_line, grid.output_tokens, grid.seconds)
        try:
            for length in lengths:
                for concurrency in grid.concurrencies:
                    run.points.append(meter.measure(concurrency, length))
                    run.save(path)
        finally:
            if run.points:
                _show(run, earlier, path)


def compare(earlier_path: Path, later_path: Path, plot: Path | None) -> None:
    check_plot(plot)
    earlier, later = load(earlier_path), load(later_path)
    if not report.shared_points(earlier, later):
        raise Refused(
            "the two runs have no point in common",
            "measure both with the same --concurrency, --prompt-tokens and --output-tokens",
        )
    _compare(earlier, later)
    if plot:
        draw(plot, later, earlier)


def _show(run: SyntheticRun, earlier: SyntheticRun | None, path: Path) -> None:
    say(report.table(run) + "\n")
    if earlier and not report.shared_points(earlier, run):
        note(f"warning: no point is in common with {earlier.label}")
        earlier = None
    if earlier:
        _compare(earlier, run)
    draw(path.with_suffix(".svg"), run, earlier)
    say(f"Saved {path}, with a plot beside it.")


def _compare(earlier: SyntheticRun, later: SyntheticRun) -> None:
    say(report.comparison(earlier, later) + "\n")
    for warning in report.slowdowns(earlier, later):
        note(warning)


def _that_fit(grid: Grid, context: int | None) -> list[int]:
    fit = [n for n in grid.prompt_tokens if not context or n * 1.05 + grid.output_tokens < context]
    if not fit:
        raise Refused(f"no prompt fits the context of {context} tokens", "lower --prompt-tokens")
    for length in grid.prompt_tokens[len(fit) :]:
        note(f"warning: a prompt of {length} tokens is left out: the context has {context}")
    return fit
