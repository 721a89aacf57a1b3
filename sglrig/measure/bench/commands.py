"""`sglrig bench` and `sglrig compare`."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from sglrig.base.console import say, warn
from sglrig.base.errors import Refused
from sglrig.base.paths import data_dir
from sglrig.host.endpoints import open_endpoint
from sglrig.measure.bench.agent.measure import measure
from sglrig.measure.bench.agent.run import AgentRun
from sglrig.measure.bench.agent.workload import Writer, workload_for
from sglrig.measure.bench.measure import Meter
from sglrig.measure.bench.results import SyntheticRun
from sglrig.measure.bench.run import BenchmarkRun
from sglrig.measure.server import MOST_TOKENS_AT_ONCE, ask, client_runtime, contacted
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.filler import tokens_per_line

_MOST_POINTS = 64
_LEAST_SESSIONS = 3
_PLOTS = (".svg", ".png", ".pdf")
R = TypeVar("R", bound=BenchmarkRun)


@dataclass(frozen=True)
class Grid:
    concurrencies: list[int]
    prompt_tokens: list[int]
    output_tokens: int


def grid(concurrency: str, prompt_tokens: str, output_tokens: int) -> Grid:
    loads, lengths = (
        numbers("concurrency", concurrency, 1, 512),
        numbers("prompt-tokens", prompt_tokens, 64, 10**6),
    )
    if len(loads) * len(lengths) > _MOST_POINTS or loads[-1] * lengths[-1] > MOST_TOKENS_AT_ONCE:
        raise Refused(
            f"a run has at most {_MOST_POINTS} points, and {MOST_TOKENS_AT_ONCE:,} prompt tokens at once",
            "shorten --concurrency or --prompt-tokens",
        )
    return Grid(loads, lengths, output_tokens)


def numbers(flag: str, typed: str, least: int, most: int) -> list[int]:
    words = [re.fullmatch(r"([0-9]{1,7})(k?)", word) for word in typed.lower().replace(",", " ").split()]
    numbers = sorted({int(word[1]) * (1024 if word[2] else 1) if word else 0 for word in words})
    if not numbers or numbers[0] < least or numbers[-1] > most:
        raise Refused(
            f"--{flag} is {typed!r}", f"list numbers from {least} to {most}, as in {least},{4 * least}"
        )
    return numbers


@dataclass(frozen=True)
class BenchOptions:
    name: str  # a host or a URL
    ssh: str | None
    model: str | None
    out: Path | None
    against: Path | None
    seconds: int  # for each point


def synthetic(options: BenchOptions, grid: Grid) -> None:
    def measuring(endpoint: Endpoint, _earlier: SyntheticRun | None) -> Iterator[SyntheticRun]:
        lengths, run = _that_fit(grid, endpoint.context), SyntheticRun.new(endpoint)
        # Counting the tokens warms the server up too.
        per_line = ask(endpoint, lambda server: tokens_per_line(server, run.model))
        meter = Meter(client_runtime(), endpoint, per_line, grid.output_tokens, options.seconds)
        for length, concurrency in product(lengths, grid.concurrencies):
            run.points.append(meter.measure(concurrency, length))
            yield run

    _bench(SyntheticRun, options, measuring)


def agent(options: BenchOptions, loads: list[int], sizes: dict[str, Any]) -> None:
    """`sizes` are the fields of the workload that were asked for."""

    def measuring(endpoint: Endpoint, earlier: AgentRun | None) -> Iterator[AgentRun]:
        asked = (earlier.workload.model_dump() if earlier else {}) | sizes
        workload = workload_for(asked, endpoint.on_cpu, endpoint.context, loads[-1])
        run, writer = AgentRun.new(endpoint, workload=workload), Writer.measured(endpoint, workload)
        for load in loads:
            run.points.append(
                measure(endpoint, writer, load, math.ceil(_LEAST_SESSIONS / load), options.seconds)
            )
            yield run

    _bench(AgentRun, options, measuring)


def _bench(
    kind: type[R], options: BenchOptions, measuring: Callable[[Endpoint, R | None], Iterator[R]]
) -> None:
    """Saves the run after each point, and shows what it has however it ends."""
    earlier, run = kind.load(options.against) if options.against else None, None
    folder = options.out or data_dir() / kind.folder
    folder.mkdir(parents=True, exist_ok=True)
    with open_endpoint(options.name, options.ssh, options.model) as opened:
        endpoint = contacted(opened, options.model)
        points = measuring(endpoint, earlier)
        earlier = earlier or kind.last(folder, endpoint.title, endpoint.model_name)
        try:
            for run in points:
                run.save(run.path_in(folder))
        finally:
            if run:
                _show(run, earlier, run.path_in(folder))


def _show(run: R, earlier: R | None, path: Path) -> None:
    say(run.as_table() + "\n")
    if earlier and (comparison := run.comparison(earlier)):
        say(comparison + "\n")
    elif earlier:
        warn(f"no point is in common with {earlier.label}")
        earlier = None
    for warning in run.warnings(earlier):
        warn(warning)
    run.draw(path.with_suffix(".svg"), earlier)
    say(f"Saved {path}, with a plot beside it.")


def compare(kind: type[R], earlier_path: Path, later_path: Path, plot: Path | None) -> None:
    if plot and (plot.suffix.lower() not in _PLOTS or not plot.parent.is_dir()):
        raise Refused(f"cannot draw {plot}", f"name a {' or '.join(_PLOTS)} file, in a folder that exists")
    earlier, later = kind.load(earlier_path), kind.load(later_path)
    if not (comparison := later.comparison(earlier)):
        raise Refused("the two runs have no point in common", kind.same_loads)
    say(comparison)
    for warning in later.warnings(earlier):
        warn(warning)
    if plot:
        later.draw(plot, earlier)


def _that_fit(grid: Grid, context: int | None) -> list[int]:
    fit = [n for n in grid.prompt_tokens if not context or n * 1.05 + grid.output_tokens < context]
    if not fit:
        raise Refused(f"no prompt fits the context of {context} tokens", "lower --prompt-tokens")
    for length in grid.prompt_tokens[len(fit) :]:
        warn(f"a prompt of {length} tokens is left out: the context has {context}")
    return fit
