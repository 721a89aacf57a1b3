"""One run of the canary: samples each worker, asks the router, and names or restarts what is wrong."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from sglrig.agent import layout, listeners, lock, registration
from sglrig.agent.canary import health
from sglrig.agent.canary.health import HealthSample
from sglrig.agent.canary.questions import ANSWER_SECONDS, BEHAVIOUR_SECONDS, RouterClient
from sglrig.agent.canary.report import CanaryFinding, CanaryReport, last_report
from sglrig.agent.hooks import firewall
from sglrig.agent.messages import ListedWorker
from sglrig.agent.protocol import decode, encode
from sglrig.agent.stored import write_file
from sglrig.agent.system import NO_ANSWER, process_stats, shown, systemctl

BLAME_SECONDS = 3600  # long enough for the weights to load again
PREFILLS_TURN = 120  # seconds of starvation, by which decode's own machine would have restarted it
BEHAVIOUR_EVERY = 300  # seconds; a minute while it fails
MOST_UNANSWERED = 3


@dataclass
class CanaryWorker:
    worker: ListedWorker
    unit: str | None  # None on another machine
    rule: firewall.Rule
    model: str = ""


@dataclass
class Route:
    url: str
    smg: str
    needs_key: bool
    model: str
    thinks: bool
    calls_tools: bool


@dataclass
class CanarySettings:
    restart: bool
    workers: list[CanaryWorker]
    router: Route | None  # on the main machine only
    others: list[Route] = field(default_factory=list)  # for the models after the first

    def serving(self, model: str) -> list[CanaryWorker]:
        return [one for one in self.workers if one.model == model]


def main(described: str) -> None:
    settings: CanarySettings = decode(CanarySettings, json.loads(described))
    last, units = last_report() or CanaryReport(), {one.worker.name: one.unit for one in settings.workers}
    workers = [one.worker for one in settings.workers]
    now = {one.name: health.take(one.url, units[one.name], last.samples.get(one.name)) for one in workers}
    report = CanaryReport(time.time(), samples=now, restarts=last.restarts)
    models = {one.worker.name: one.model for one in settings.workers}
    for model in dict.fromkeys(models.values()):
        own = [one.worker for one in settings.serving(model)]
        report.problems += stuck(own, {one.name: now[one.name] for one in own}, last.samples)
    for one in settings.workers:
        if now[one.worker.name].run and _is_open(one):
            report.open.append(one.worker.name)
            report.problems.append(CanaryFinding("open", one.worker.name, "nftables cannot close its ports"))
            systemctl("kill", "--signal=KILL", str(one.unit))  # it starts again only once they are closed
    report.blamed = {name: at for name, at in last.blamed.items() if report.time - at < BLAME_SECONDS}
    for problem in (one for one in report.problems if settings.restart and one.kind != "open"):
        for name in culprits(problem, report, settings.serving(models[problem.service])):
            print(f"Restarting {name}, because of {problem.service}: {problem.detail}")
            systemctl("kill", "--signal=KILL", str(units[name]))  # it would never finish draining
            report.restarts[name] = report.restarts.get(name, 0) + 1
    if route := settings.router:
        # A deploy that was cut short may have left a worker out. A new router finds its workers by itself.
        if not lock.deploying() and _settled(layout.ROUTER_UNIT):
            with suppress(*NO_ANSWER):
                registration.add_missing(route.smg, workers, registration.smg_key())
        if settings.others:
            ask_each([route, *settings.others], models, report, last)
        else:
            ask(route, report, last)
    for problem in report.problems:
        if (problem.kind, problem.service) not in [(old.kind, old.service) for old in last.problems]:
            print(f"{problem.service}: {problem.detail}")
    write_file(layout.CANARY, encode(report))


def stuck(
    workers: list[ListedWorker], now: dict[str, HealthSample], before: dict[str, HealthSample]
) -> list[CanaryFinding]:
    prefills = [(now[one.name], before.get(one.name)) for one in workers if one.role == "prefill"]
    problems = []
    for name, current in now.items():
        current.starved = health.starvation(current, before.get(name), prefills)
        if why := health.frozen(current, before.get(name)):
            problems.append(CanaryFinding("frozen", name, f"it is frozen: {why}"))
        elif current.starved >= health.STARVED_SECONDS:
            detail = f"its KV transfer hangs or fails: nothing has arrived for {current.starved:.0f} s"
            problems.append(CanaryFinding("transfer", name, detail))
    return problems


def culprits(problem: CanaryFinding, report: CanaryReport, workers: list[CanaryWorker]) -> list[str]:
    """Returns the workers on this machine that a problem should restart.

    Either end may hold a transfer up: decode goes first, and prefill if the new one starves too. The
    canaries do not talk, so across machines prefill waits to see that decode's machine has not acted.
    """
    name, here = problem.service, [one.worker.name for one in workers if one.unit]
    if problem.kind == "frozen":
        return [name]
    prefills = [one.worker.name for one in workers if one.worker.role == "prefill"]
    starved = report.samples[name].starved
    if name in here and (name not in report.blamed or starved >= 2 * PREFILLS_TURN):
        report.blamed[name] = report.time
        return [name]
    if starved < PREFILLS_TURN and not {name, *prefills} <= set(here):
        return []
    report.blamed.pop(name, None)
    return [one for one in prefills if one in here]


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


def _is_open(watched: CanaryWorker) -> bool:
    """Closes the worker's ports again if need be: a reload of the host's firewall flushes every table."""
    name, rule = watched.worker.name, watched.rule
    if firewall.is_closed(name) or firewall.close(name, rule):
        return False
    ports = listeners.of_processes(process_stats(shown(str(watched.unit), "ControlGroup")["ControlGroup"]))
    return bool(rule.peers or ports)


def _settled(unit: str) -> bool:
    state = shown(unit, "ActiveState", "ActiveEnterTimestampMonotonic")
    age = time.monotonic() - int(state["ActiveEnterTimestampMonotonic"]) / 1e6
    return state["ActiveState"] == "active" and age > 10
