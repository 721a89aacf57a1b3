"""Finds a KV transfer that hangs, and decides which end of it to restart."""

from collections.abc import Mapping

from sglrig.agent.canary import health
from sglrig.agent.canary.health import HealthSample
from sglrig.agent.canary.report import CanaryFinding, CanaryReport
from sglrig.agent.canary.settings import CanaryWorker
from sglrig.agent.messages import ListedWorker

BLAME_SECONDS = 3600  # long enough for the weights to load again
PREFILLS_TURN = 120  # seconds of starvation, by which decode's own machine would have restarted it


def hung(
    workers: list[ListedWorker], now: Mapping[str, HealthSample], before: Mapping[str, HealthSample]
) -> list[CanaryFinding]:
    """Notes in each sample how long its worker has starved, and returns those for which that is too long."""
    prefills = [(now[one.name], before.get(one.name)) for one in workers if one.role == "prefill"]
    problems = []
    for name in (one.name for one in workers):
        now[name].starved = health.starvation(now[name], before.get(name), prefills)
        if now[name].starved >= health.STARVED_SECONDS:
            detail = f"its KV transfer hangs or fails: nothing has arrived for {now[name].starved:.0f} s"
            problems.append(CanaryFinding("transfer", name, detail, run=now[name].run))
    return problems


def still_blamed(last: CanaryReport, report: CanaryReport) -> dict[str, float]:
    """Returns the decode workers that a hung transfer restarted, and that have had no KV cache since.

    One that has had any was cured, so its next hang is a new one, and no evidence against prefill.
    """

    def has_decoded(name: str) -> bool:
        now, before = report.samples.get(name), last.samples.get(name)
        return bool(
            now and before and now.run == before.run and before.answers and now.progress > before.progress
        )

    return {
        name: at
        for name, at in last.blamed.items()
        if report.time - at < BLAME_SECONDS and not has_decoded(name)
    }


def culprits(problem: CanaryFinding, report: CanaryReport, workers: list[CanaryWorker]) -> list[str]:
    """Returns the workers on this machine that a hung transfer should restart.

    Either end may hold a transfer up: decode goes first, and prefill if the new one starves too. The
    canaries decide alone, so across machines prefill waits to see that decode's machine has not acted.
    """
    name, here = problem.service, [one.worker.name for one in workers if one.unit]
    prefills = [one.worker.name for one in workers if one.worker.role == "prefill"]
    starved = report.samples[name].starved
    if name in here and (name not in report.blamed or starved >= 2 * PREFILLS_TURN):
        report.blamed[name] = report.time
        return [name]
    if starved < PREFILLS_TURN and not {name, *prefills} <= set(here):
        return []
    report.blamed.pop(name, None)
    return [one for one in prefills if one in here]
