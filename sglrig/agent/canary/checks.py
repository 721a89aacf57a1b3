"""Decides which of its questions the canary asks the router in this run, and what their faults mean."""

import time
from concurrent.futures import ThreadPoolExecutor

from sglrig.agent import layout
from sglrig.agent.canary.questions import ANSWER_SECONDS, BEHAVIOUR_SECONDS, RouterClient
from sglrig.agent.canary.report import CanaryFinding, CanaryReport
from sglrig.agent.canary.settings import Route

BEHAVIOUR_EVERY = 300  # seconds; a minute while it fails
MOST_UNANSWERED = 3


def ask(route: Route, report: CanaryReport, last: CanaryReport) -> None:
    """Asks the router for two tokens, and for a thought and a tool call if that is due."""
    router = RouterClient(
        route.url, route.model, layout.API_KEY.read_text().strip() if route.needs_key else ""
    )
    pairs = [(now, last.samples.get(name, now)) for name, now in report.samples.items()]
    started = time.monotonic()
    try:
        fault = router.answer_fault()
    except TimeoutError:
        working = any(now.progress != before.progress or now.silence > 5 for now, before in pairs)
        report.busy = working and not report.problems
        fault = None if report.busy else f"no answer within {ANSWER_SECONDS} s"
    report.seconds = time.monotonic() - started
    if all(now.run == before.run for now, before in pairs):
        report.asked, report.checks, report.unanswered = last.asked, dict(last.checks), last.unanswered
    report.checks["answer"] = fault
    pause = 60 if report.unanswered or any(report.checks.values()) else BEHAVIOUR_EVERY
    if not (fault or report.busy or 0 <= report.time - report.asked < pause):
        found = router.behaviour_faults(route.thinks, route.calls_tools)
        wanted = [
            name for name, asked in (("thinking", route.thinks), ("tool_call", route.calls_tools)) if asked
        ]
        report.asked, report.unanswered = report.time, report.unanswered + 1 if wanted and not found else 0
        if report.unanswered >= MOST_UNANSWERED:
            why = f"{report.unanswered} requests in a row got no answer within {BEHAVIOUR_SECONDS} s"
            found = dict.fromkeys(wanted, why)
        report.checks.update(found)
    report.problems += [CanaryFinding(name, "router", why) for name, why in report.checks.items() if why]


def ask_each(routes: list[Route], models: dict[str, str], report: CanaryReport, last: CanaryReport) -> None:
    """Judges each model by its own workers, so that one that is busy cannot excuse one that hangs."""

    def own_report(route: Route) -> CanaryReport:
        samples = {name: sample for name, sample in report.samples.items() if models[name] == route.model}
        own = CanaryReport(
            report.time, samples=samples, problems=[one for one in report.problems if one.service in samples]
        )
        ask(route, own, last.models.get(route.model, CanaryReport()))
        return own

    with ThreadPoolExecutor(len(routes)) as pool:
        report.models = {
            route.model: own for route, own in zip(routes, pool.map(own_report, routes), strict=False)
        }
    for model, own in report.models.items():
        report.busy |= own.busy
        report.seconds = max(report.seconds or 0, own.seconds or 0)
        for check, fault in own.checks.items():
            report.checks[check] = report.checks.get(check) or fault
            report.problems += [CanaryFinding(check, model, fault)] if fault else []
