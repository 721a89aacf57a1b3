"""`sglrig optimize`."""

import hashlib
import time
from datetime import UTC, datetime
from pathlib import Path

from sglrig.base import durations
from sglrig.base.console import confirmed, note, say, warn
from sglrig.base.errors import Failed, Refused
from sglrig.base.paths import data_dir
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, deployed, read_state
from sglrig.measure.bench.agent.workload import workload_for
from sglrig.measure.evaluation.scoring import settings_for
from sglrig.measure.optimize import report
from sglrig.measure.optimize.results import Search
from sglrig.measure.optimize.search import Searcher
from sglrig.measure.optimize.testbed import HostTestbed, Options
from sglrig.measure.server import client_runtime
from sglrig.plan.candidates import Configuration
from sglrig.plan.values import suggestion
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import harness_recipe
from sglrig.series.prepare import recipes_of

_LONGEST_BUDGET = 7 * 24 * 3600


def seconds_in(budget: str) -> float:
    seconds = durations.seconds_in(budget) or 0
    if not 0 < seconds <= _LONGEST_BUDGET:
        raise Refused(f"--budget is {budget!r}", "write a time of up to a week, as in 2h, 90m or 1h30m")
    return float(seconds)


def check(original: Configuration, only: list[str]) -> None:
    """Prints what each candidate would change in the host file. It contacts nothing."""
    for name in _chosen(original, only):
        try:
            changed = original.changed(original.candidates[name])
            lines = original.diff_to(changed).splitlines()[2:] if changed.digest != original.digest else []
            shown = [line for line in lines if line[0] in "+-"] or ["changes nothing in the file as it is"]
        except Refused as error:
            shown = [f"refused: {error.problems[0].message}"]
        say("\n  ".join([f"{name}:", *shown]))


def optimize(
    original: Configuration,
    budget: str,
    only: list[str],
    options: Options,
    out: Path | None,
    fresh: bool,
    yes: bool,
) -> None:
    plan, seconds, candidates = original.plan, seconds_in(budget), _chosen(original, only)
    _refuse_sizes(original, options)
    recipes_of(plan)
    with Connections(plan, lock=True) as connections:
        release = deployed(connections)
        wanted = Release.of(read_state(connections).completing(plan))
        _announce(original, budget, release, wanted, yes)
        search, path = _open(original, wanted, options, out or data_dir() / "optimize", fresh)
        client_runtime(), local_runtime(harness_recipe())  # built while the host still serves
        testbed = HostTestbed(connections, plan, search, options)
        searcher = Searcher(search, original, testbed, time.monotonic() + seconds, lambda: search.save(path))
        try:
            with testbed.restoring(release):
                searcher.run(candidates)
        finally:
            _show(search, original, candidates, path)
    if not search.trials:
        raise Failed(f"{budget} is too short to measure the host file itself", "raise --budget")


def _chosen(original: Configuration, only: list[str]) -> list[str]:
    known = list(original.candidates)
    if not known:
        hint = "add some, as in `candidates: {small chunks: {args: {chunked-prefill-size: 2048}}}`"
        raise Refused(f"neither {original.sources.host_path} nor its profile lists a candidate", hint)
    if unknown := [name for name in only if name not in known]:
        raise Refused(f"there is no candidate named {unknown[0]!r}", suggestion(unknown[0], known))
    return [name for name in known if name in only or not only]


def _refuse_sizes(original: Configuration, options: Options) -> None:
    """Refuses what cannot fit even the plan's context, before the host is touched."""
    plan = original.plan
    workload_for(options.sizes, not plan.card.sm, plan.models[0].context, options.loads[-1])
    settings_for(options.scoring, not plan.card.sm, plan.models[0].context, False, False)


def _announce(original: Configuration, budget: str, release: Release, wanted: Release, yes: bool) -> None:
    plan = original.plan
    note(
        f"{plan.ssh} will be out of service for about {budget}, and will refuse its clients. "
        f"It then returns to release {release.id}, however the search ends."
    )
    if wanted.id != release.id:
        warn(f"{plan.file} is not what the host serves. The candidates are compared with the file.")
    if not (yes or confirmed("Go on?")):
        raise Refused("the search was not started", "--check lists its candidates, and contacts nothing")


def _open(
    original: Configuration, wanted: Release, options: Options, folder: Path, fresh: bool
) -> tuple[Search, Path]:
    """Returns the search that was left unfinished with the same file and options, or else a new one."""
    plan = original.plan
    key = hashlib.sha256(ascii([plan.ssh, wanted.id, original.candidates, options]).encode()).hexdigest()[:12]
    same = [(search, path) for path, search in Search.saved(folder).items() if search.key == key]
    if same and same[0][0].trials and not (fresh or same[0][0].finished):
        note(f"Going on from {same[0][1]}. --fresh starts anew.")
        return same[0]
    now = datetime.now(UTC)
    search = Search(target=plan.host, model=plan.models[0].name, release=wanted.id, started=now, key=key)
    return search, search.path_in(folder)


def _show(search: Search, original: Configuration, candidates: list[str], path: Path) -> None:
    if not search.trials:
        return
    report.plot(search, path.with_suffix(".svg"))
    say(f"\n{report.as_table(search)}\n\n{report.outcome(search, original)}\n")
    if not search.finished:
        left = ", ".join(search.untried(candidates))
        say((f"Not tried: {left}. " if left else "") + "Run the same command again to go on.")
    say(f"Saved {path}, with a plot beside it.")
