"""Waits for a plan's services, and gives up as soon as one of them dies."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sglrig.agent import layout
from sglrig.agent.hooks.stages import Startup
from sglrig.agent.probe import machine as probe
from sglrig.agent.probe.facts import Facts
from sglrig.base import hints
from sglrig.base.console import note, step
from sglrig.base.errors import Failed, Problem
from sglrig.host.remote.agent import Agent, question
from sglrig.host.remote.connections import Connections
from sglrig.host.remote.journal import journal_tail
from sglrig.plan import Plan, Service
from sglrig.verify.failed_starts import causes_in
from sglrig.verify.smoke_test import START_SECONDS

POLL_SECONDS = 1
_DIAGNOSED_LINES = 5000  # each of eight ranks may print its own traceback


def look(connections: Connections, services: Sequence[Service]) -> Facts:
    """Returns how the services are doing. No two machines have one of the same name."""
    merged = Facts()
    for machine in {service.machine for service in services}:
        own = [service for service in services if service.machine == machine]
        units = [service.unit for service in own]
        asked = question(probe.units, units) | question(probe.compiling, units)
        facts = Agent(connections[machine]).ask(
            asked | question(probe.answering, [one.ready_url for one in own])
        )
        merged.units |= {unit: facts.units[unit] for unit in units}
        merged.answering += facts.answering
        merged.compiling += facts.compiling
    return merged


def wait_until_ready(connections: Connections, services: Sequence[Service]) -> Facts:
    """Waits, and shows each worker's stage. Returns the last look, to compare later ones with."""
    deadline = time.monotonic() + START_SECONDS
    starts = {one.name: Startup(len(one.gpus), time.monotonic()) for one in services}
    with step(f"Wait for {', '.join(service.name for service in services)}") as progress:
        before = now = look(connections, services)
        while True:
            stop_if_any_died(connections, services, before, now)
            waiting = [
                one
                for one in services
                if not (now.units[one.unit].running and one.ready_url in now.answering)
            ]
            if not waiting:
                return now
            workers = [one for one in waiting if one.role != "router"]
            for worker in workers:
                _follow(connections, worker, starts[worker.name], now)
            if time.monotonic() > deadline:
                late = waiting[0]
                message = f"{late.name} is not ready after {progress.elapsed()}"
                raise _failure(connections, late, now.units[late.unit].invocation, message)
            progress.detail = "; ".join(f"{one.name}: {starts[one.name]}" for one in workers)
            time.sleep(POLL_SECONDS)
            before, now = now, look(connections, services)


def _follow(connections: Connections, worker: Service, start: Startup, facts: Facts) -> None:
    run, was = facts.units[worker.unit].invocation, start.stage
    lines = journal_tail(connections[worker.machine], worker.unit, run, lines=100) if run else ""
    start.see(lines, worker.unit in facts.compiling, time.monotonic())
    if start.stage != was and not sys.stderr.isatty():
        note(f"..  {worker.name}: {start.stage}")


def stop_if_any_died(
    connections: Connections, services: Sequence[Service], before: Facts, now: Facts
) -> None:
    """Raises if a service is not in the same run as before. systemd restarts one that dies."""
    for service in services:
        was, unit = before.units[service.unit], now.units[service.unit]
        if unit.queued:
            continue
        if not unit.alive or (was.alive and unit.invocation != was.invocation):
            message = f"{service.name} died on {connections[service.machine].target}"
            raise _failure(connections, service, (was if was.alive else unit).invocation, message)


def _failure(connections: Connections, service: Service, invocation: str, message: str) -> Failed:
    return Failed(
        message,
        f"for more of its journal: {hints.command('logs', connections.host.file, service.name)}",
        journal_tail(connections[service.machine], service.unit, invocation),
        causes_in_journal(connections, service, invocation),
    )


def causes_in_journal(connections: Connections, service: Service, invocation: str) -> list[Problem]:
    return causes_in(
        journal_tail(connections[service.machine], service.unit, invocation, _DIAGNOSED_LINES), service
    )


@contextmanager
def explained(connections: Connections, plan: Plan, ready: Facts) -> Iterator[None]:
    """Adds to a failure what became of the services since they were ready."""
    try:
        yield
    except Failed as error:
        services = [one for one in plan.services if one.unit in ready.units]
        stop_if_any_died(connections, services, ready, look(connections, services))
        for service in services:
            error.problems += causes_in_journal(connections, service, ready.units[service.unit].invocation)
        raise


def check_monitoring(connections: Connections, plan: Plan) -> None:
    """Raises if a monitor is down. They start in a second or two, long before the smoke test ends."""
    for machine in plan.machines:
        for name, unit in Agent(connections[machine]).call(probe.units, []).items():
            if name in layout.MONITOR_UNITS and not unit.alive:
                raise Failed(f"{name} does not run", evidence=journal_tail(connections[machine], name))
        # A run now also keeps `status` from showing one from before the services were ready.
        if plan.watch and connections[machine].run(["systemctl", "restart", layout.CANARY_UNIT]).returncode:
            said = journal_tail(connections[machine], layout.CANARY_UNIT, lines=2)
            note(f"warning: the canary does not run on {connections[machine].target}: {said}")
