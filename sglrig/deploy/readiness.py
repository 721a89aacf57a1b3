"""Waits for a plan's services, and gives up as soon as one of them dies."""

import json
import sys
import time
from collections.abc import Sequence

from sglrig.console import note, step
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.journal import journal_tail
from sglrig.deploy.units import described, helper
from sglrig.errors import Failed, Problem
from sglrig.host import layout
from sglrig.host.facts import Facts, ask, units_question
from sglrig.plan import Plan, Service
from sglrig.startup.causes import causes_in, hang
from sglrig.startup.stages import Start
from sglrig.verify.gate import START_SECONDS

POLL_SECONDS = 1
_DIAGNOSED_LINES = 5000  # each of eight ranks may print its own traceback
MONITORS = ("exporter", "prometheus", "grafana")


def look(fleet: Fleet, services: Sequence[Service]) -> Facts:
    """No two machines have a service of the same name."""
    merged = Facts()
    for machine in {service.machine for service in services}:
        own = [service for service in services if service.machine == machine]
        facts = ask(
            fleet[machine],
            units=[[service.unit for service in own], "", ""],
            answering=[[service.ready_url for service in own]],
            compiling=[[service.unit for service in own]],
        )
        merged.units |= facts.units
        merged.answering += facts.answering
        merged.compiling += facts.compiling
    return merged


def wait_until_ready(fleet: Fleet, services: Sequence[Service]) -> Facts:
    """Shows each worker's stage. Returns the last look, which `stop_if_any_died` compares later ones with."""
    deadline = time.monotonic() + START_SECONDS
    starts = {one.name: Start(len(one.gpus), time.monotonic()) for one in services}
    with step(f"Wait for {', '.join(service.name for service in services)}") as progress:
        before = now = look(fleet, services)
        while True:
            stop_if_any_died(fleet, services, before, now)
            waiting = [
                one
                for one in services
                if not (now.units[one.unit].running and one.ready_url in now.answering)
            ]
            if not waiting:
                return now
            workers = [one for one in waiting if one.role != "router"]
            for worker in workers:
                _follow(fleet, worker, starts[worker.name], now)
            if time.monotonic() > deadline:
                late = waiting[0]
                message = f"{late.name} is not ready after {progress.elapsed()}"
                raise _failure(fleet, late, now.units[late.unit].invocation, message)
            progress.detail = "; ".join(f"{one.name}: {starts[one.name]}" for one in workers)
            time.sleep(POLL_SECONDS)
            before, now = now, look(fleet, services)


def _follow(fleet: Fleet, worker: Service, start: Start, facts: Facts) -> None:
    run, was = facts.units[worker.unit].invocation, start.stage
    lines = journal_tail(fleet[worker.machine], worker.unit, run, lines=100) if run else ""
    start.see(lines, worker.unit in facts.compiling, time.monotonic())
    if start.stage != was and not sys.stderr.isatty():
        note(f"..  {worker.name}: {start.stage}")
    if start.hangs(time.monotonic()):
        failure = _failure(
            fleet, worker, run, f"{worker.name} has been silent for {time.monotonic() - start.heard:.0f} s"
        )
        failure.problems[1:] = failure.problems[1:] or [hang(worker, start)]
        # It would not answer SIGTERM, and going back would wait out its time to drain.
        fleet[worker.machine].run(["systemctl", "kill", "--signal=KILL", worker.unit])
        raise failure


def stop_if_any_died(fleet: Fleet, services: Sequence[Service], before: Facts, now: Facts) -> None:
    """systemd restarts a service that dies, so being active proves nothing: it must be the same run."""
    for service in services:
        was, unit = before.units[service.unit], now.units[service.unit]
        if unit.queued:
            continue
        if not unit.alive or (was.alive and unit.invocation != was.invocation):
            message = f"{service.name} died on {fleet[service.machine].target}"
            raise _failure(fleet, service, (was if was.alive else unit).invocation, message)


def _failure(fleet: Fleet, service: Service, invocation: str, message: str) -> Failed:
    return Failed(
        message,
        f"for more of its journal: make logs host={fleet.plan.file} service={service.name}",
        journal_tail(fleet[service.machine], service.unit, invocation),
        causes_in_journal(fleet, service, invocation),
    )


def causes_in_journal(fleet: Fleet, service: Service, invocation: str) -> list[Problem]:
    return causes_in(
        journal_tail(fleet[service.machine], service.unit, invocation, _DIAGNOSED_LINES), service
    )


def route(fleet: Fleet, plan: Plan, action: str, workers: Sequence[Service]) -> None:
    """`admit` or `withdraw`. Returns once the router has followed."""
    fleet.main.output(helper(plan, "members", action, plan.router.url, json.dumps(described(workers))))


def check_monitors(fleet: Fleet, plan: Plan) -> None:
    """They start in a second or two, so by the end of the gate one that is not alive has failed."""
    for machine in plan.machines:
        for name, unit in ask(fleet[machine], units=units_question([])).installed.items():
            if name.split(".")[0].removeprefix("sglrig-") in MONITORS and not unit.alive:
                raise Failed(f"{name} does not run", evidence=journal_tail(fleet[machine], name))
        # A run now also keeps `status` from showing one from before the services were ready.
        if plan.watch and fleet[machine].run(["systemctl", "restart", layout.CANARY_UNIT]).returncode:
            said = journal_tail(fleet[machine], layout.CANARY_UNIT, lines=2)
            note(f"warning: the canary does not run on {fleet[machine].target}: {said}")
