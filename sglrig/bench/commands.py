"""`sglrig bench` and `sglrig compare`."""

import asyncio
import os
import re
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.probe.machine import missing_packages
from sglrig.apt import install_packages
from sglrig.bench import report
from sglrig.bench.measure import Meter
from sglrig.bench.plot import SUFFIXES, draw
from sglrig.bench.results import Run, last_run, load
from sglrig.console import note, say
from sglrig.deploy.state import Release, read_state
from sglrig.errors import Failed, Refused
from sglrig.paths import data_dir
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import recipe_for
from sglrig.runtime.system import system_needs
from sglrig.targets import open_target
from sglrig.verify.contact import make_contact
from sglrig.verify.filler import tokens_per_line
from sglrig.verify.key import api_key
from sglrig.verify.server import Clock, Server
from sglrig.verify.target import Target
from sglrig.verify.transport import http_client

_MOST_POINTS = 64
_MOST_TOKENS_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Grid:
    concurrencies: list[int]
    prompt_tokens: list[int]
    output_tokens: int
    seconds: int


def grid(concurrency: str, prompt_tokens: str, output_tokens: int, seconds: int) -> Grid:
    loads, lengths = (
        _numbers("concurrency", concurrency, 1, 512),
        _numbers("prompt-tokens", prompt_tokens, 64, 10**6),
    )
    if len(loads) * len(lengths) > _MOST_POINTS or loads[-1] * lengths[-1] > _MOST_TOKENS_AT_ONCE:
        raise Refused(
            f"a run has at most {_MOST_POINTS} points, and {_MOST_TOKENS_AT_ONCE:,} prompt tokens at once",
            "shorten --concurrency or --prompt-tokens",
        )
    return Grid(loads, lengths, output_tokens, seconds)


def _numbers(flag: str, typed: str, least: int, most: int) -> list[int]:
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
    with open_target(name, ssh) as target:
        target = replace(target, expected=replace(target.expected, model=model or target.expected.model))
        model, context, per_line = asyncio.run(_survey(target))
        lengths = _that_fit(grid, context)
        title = target.plan.host if target.plan else target.address.url
        run = Run(target=title, model=model, release=_release(target), started=datetime.now(UTC))
        earlier = earlier or last_run(folder, title, model)
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / (
            re.sub(r"\W+", "-", f"{run.started:%Y%m%dT%H%M%S} {title:.80} {run.release or 'url'}") + ".json"
        )
        install_packages(missing_packages(system_needs("cpu")))
        runtime, url = local_runtime(recipe_for(DEFAULT_SGLANG, "cpu")), target.address.from_here
        meter = Meter(runtime, url, model, per_line, grid.output_tokens, grid.seconds)
        try:
            for length in lengths:
                for concurrency in grid.concurrencies:
                    run.points.append(meter.measure(concurrency, length))
                    run.save(path)
        finally:
            if run.points:
                _show(run, earlier, path)


def compare(earlier_path: Path, later_path: Path, plot: Path | None) -> None:
    if plot and (plot.suffix.lower() not in SUFFIXES or not plot.parent.is_dir()):
        raise Refused(f"cannot draw {plot}", f"name a {' or '.join(SUFFIXES)} file, in a folder that exists")
    earlier, later = load(earlier_path), load(later_path)
    if not report.shared_points(earlier, later):
        raise Refused(
            "the two runs have no point in common",
            "measure both with the same --concurrency, --prompt-tokens and --output-tokens",
        )
    _compare(earlier, later)
    if plot:
        draw(plot, later, earlier)


def _show(run: Run, earlier: Run | None, path: Path) -> None:
    say(report.table(run) + "\n")
    if earlier and not report.shared_points(earlier, run):
        note(f"warning: no point is in common with {earlier.label}")
        earlier = None
    if earlier:
        _compare(earlier, run)
    draw(path.with_suffix(".svg"), run, earlier)
    say(f"Saved {path}, with a plot beside it.")


def _compare(earlier: Run, later: Run) -> None:
    say(report.comparison(earlier, later) + "\n")
    for warning in report.slowdowns(earlier, later):
        note(warning)


async def _survey(target: Target) -> tuple[str, int | None, float]:
    """Returns the model, its context and the tokens in a line of filler.

    Counting those warms the server up too.
    """
    async with http_client(api_key()) as http:
        server = Server(target.address, http, Clock(120, time.monotonic() + 300))
        contact = await make_contact(server, target)
        if contact.result.status == "fail":
            raise Failed(f"{target.address.url}: {contact.result.detail}", "`sglrig verify` names the cause")
        model = str(contact.blank.expected.model)
        return model, contact.blank.settings.context, await tokens_per_line(server, model)


def _that_fit(grid: Grid, context: int | None) -> list[int]:
    fit = [n for n in grid.prompt_tokens if not context or n * 1.05 + grid.output_tokens < context]
    if not fit:
        raise Refused(f"no prompt fits the context of {context} tokens", "lower --prompt-tokens")
    for length in grid.prompt_tokens[len(fit) :]:
        note(f"warning: a prompt of {length} tokens is left out: the context has {context}")
    return fit


def _release(target: Target) -> str | None:
    """Returns the id of the host's release, which may be older than its file.

    Under `run`, it is the file's.
    """
    if not (target.plan and target.connection):
        return None
    deployed = None
    if not target.connection.is_local or os.access(layout.STATE, os.R_OK):
        deployed = read_state(target.connection).release
    serves = deployed and deployed.plan.router.port == target.plan.router.port
    return deployed.id if deployed and serves else Release.of(target.plan).id
