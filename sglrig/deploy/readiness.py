"""Waits for a plan's services, and gives up as soon as one of them dies."""

import json
import time
from collections.abc import Sequence

from sglrig.console import note, step
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.journal import journal_tail
from sglrig.deploy.units import described, helper
from sglrig.errors import Failed
from sglrig.host import layout
from sglrig.host.facts import Facts, ask, units_question
from sglrig.plan import Plan, Service
from sglrig.verify.gate import START_SECONDS

POLL_SECONDS = 1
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
        )
        merged.units |= facts.units
        merged.answering += facts.answering
    return merged


def wait_until_ready(fleet: Fleet, services: Sequence[Service]) -> Facts:
    """Returns the last look, which `stop_if_any_died` compares later ones with."""
    deadline = time.monotonic() + START_SECONDS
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
            late, run = waiting[0], now.units[waiting[0].unit].invocation
            if time.monotonic() > deadline:
                evidence = journal_tail(fleet[late.machine], late.unit, run)
                raise Failed(f"{late.name} is not ready after {progress.elapsed()}", evidence=evidence)
            progress.detail = f"{late.name}: {journal_tail(fleet[late.machine], late.unit, run, lines=1)}"
            time.sleep(POLL_SECONDS)
            before, now = now, look(fleet, services)


def stop_if_any_died(fleet: Fleet, services: Sequence[Service], before: Facts, now: Facts) -> None:
    """systemd restarts a service that dies, so being active proves nothing: it must be the same run."""
    for service in services:
        was, unit = before.units[service.unit], now.units[service.unit]
        if unit.queued:
            continue
        if not unit.alive or (was.alive and unit.invocation != was.invocation):
            connection = fleet[service.machine]
            raise Failed(
                f"{service.name} died on {connection.target}",
                f"for more of its journal: make logs host={fleet.plan.file} service={service.name}",
                journal_tail(connection, service.unit, (was if was.alive else unit).invocation),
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
