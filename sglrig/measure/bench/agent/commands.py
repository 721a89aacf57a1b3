"""`sglrig bench --workload agent`, and `sglrig compare` for its runs."""

import math
from pathlib import Path
from typing import Any

from sglrig.base.console import note, say
from sglrig.base.errors import Refused
from sglrig.base.paths import data_dir
from sglrig.host.endpoints import open_endpoint
from sglrig.measure.bench.agent import report
from sglrig.measure.bench.agent.measure import measure
from sglrig.measure.bench.agent.results import AgentRun
from sglrig.measure.bench.agent.workload import Writer, workload_for
from sglrig.measure.bench.plot import check_plot
from sglrig.measure.server import survey

_LEAST_SESSIONS = 3


def bench(
    name: str,
    ssh: str | None,
    model: str | None,
    loads: list[int],
    sizes: dict[str, Any],
    seconds: int,
    out: Path | None,
    against: Path | None,
) -> None:
    """Measures each load. `sizes` are the fields of the workload that were asked for."""
    earlier, folder = AgentRun.load(against) if against else None, out or data_dir() / "bench-agent"
    with open_endpoint(name, ssh, model) as target:
        subject = survey(target, model)
        sizes = (earlier.workload.model_dump() if earlier else {}) | sizes
        workload = workload_for(sizes, subject.on_cpu, subject.context, loads[-1])
        run, writer = subject.new(AgentRun, workload=workload), Writer.measured(subject, workload)
        earlier, path = earlier or AgentRun.last(folder, run.target, run.model), run.path_in(folder)
        try:
            for load in loads:
                run.points.append(measure(subject, writer, load, math.ceil(_LEAST_SESSIONS / load), seconds))
                run.save(path)
        finally:
            if run.points:
                _show(run, earlier, path)


def compare(earlier_path: Path, later_path: Path, plot: Path | None) -> None:
    check_plot(plot)
    earlier, later = AgentRun.load(earlier_path), AgentRun.load(later_path)
    if not report.shared_points(earlier, later):
        hint = "measure the second with --against the first, and the same --concurrency"
        raise Refused("the two runs have no point in common", hint)
    say(report.comparison(earlier, later))
    if plot:
        _draw(plot, later, earlier)


def _show(run: AgentRun, earlier: AgentRun | None, path: Path) -> None:
    say(report.table(run) + "\n")
    if not any(point.cache_hit_rate for point in run.points):
        note("warning: no token was cached: the prefix cache is off, or the server does not report it")
    if earlier and not report.shared_points(earlier, run):
        note(f"warning: no point is in common with {earlier.label}")
        earlier = None
    if earlier:
        say(report.comparison(earlier, run) + "\n")
    _draw(path.with_suffix(".svg"), run, earlier)
    say(f"Saved {path}, with a plot beside it.")


def _draw(path: Path, later: AgentRun, earlier: AgentRun | None) -> None:
    before = {f"from {earlier.label}": earlier.points} if earlier else {}
    report.draw(path, later.model, {later.label: later.points} | before, before)
