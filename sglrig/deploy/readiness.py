"""Waits for a host's services, and gives up as soon as one of them dies."""

import time

from sglrig.console import step
from sglrig.deploy.journal import journal_tail
from sglrig.errors import Failed
from sglrig.host.connection import Connection
from sglrig.host.facts import Facts, ask, units_question
from sglrig.plan import Plan
from sglrig.verify.gate import START_SECONDS

POLL_SECONDS = 2


def look(connection: Connection, plan: Plan) -> Facts:
    units = units_question(service.unit for service in plan.services)
    return ask(connection, units=units, answering=[[service.ready_url for service in plan.services]])


def wait_until_ready(connection: Connection, plan: Plan) -> Facts:
    """Returns the first look, which `stop_if_any_died` compares later ones with."""
    deadline = time.monotonic() + START_SECONDS
    with step(f"Wait for {', '.join(service.name for service in plan.services)}") as progress:
        first = now = look(connection, plan)
        while True:
            stop_if_any_died(connection, plan, first, now)
            late = next(
                (service for service in plan.services if service.ready_url not in now.answering), None
            )
            if late is None:
                return first
            run = now.units[late.unit].invocation
            if time.monotonic() > deadline:
                evidence = journal_tail(connection, late.unit, run)
                raise Failed(f"{late.name} is not ready after {progress.elapsed()}", evidence=evidence)
            progress.detail = f"{late.name}: {journal_tail(connection, late.unit, run, lines=1)}"
            time.sleep(POLL_SECONDS)
            now = look(connection, plan)


def stop_if_any_died(connection: Connection, plan: Plan, first: Facts, now: Facts) -> None:
    """systemd restarts a service that dies, so being active proves nothing: it must be the same run."""
    for service in plan.services:
        run, unit = first.units[service.unit].invocation, now.units[service.unit]
        if not unit.running or unit.invocation != run:
            raise Failed(
                f"{service.name} died on {connection.target}",
                f"for more of its journal: make logs host={plan.file} service={service.name}",
                journal_tail(connection, service.unit, run),
            )
