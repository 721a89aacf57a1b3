"""Waits for a plan's services, gives up as soon as one of them dies, and proves that they serve."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sglrig.agent import layout
from sglrig.agent.hooks.stages import Startup
from sglrig.agent.probe import machine as probe
from sglrig.agent.probe.facts import Facts
from sglrig.base import hints
from sglrig.base.console import note, step, warn
from sglrig.base.errors import Failed, Problem
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.host.endpoints import endpoint_of
from sglrig.host.remote.agent import Agent, question
from sglrig.host.remote.connections import Connections
from sglrig.host.remote.journal import journal_tail
from sglrig.plan.model import Model, Plan, Service, Worker
from sglrig.verify.failed_starts import causes_in
from sglrig.verify.settings import ServerSettings
from sglrig.verify.smoke_test import START_SECONDS, smoke_test

POLL_SECONDS = 1
_RUN_THE_CANARY = ["systemctl", "restart", layout.CANARY_UNIT]
_DIAGNOSED_LINES = 5000  # each of eight ranks may print its own traceback


def sample(connections: Connections, services: Sequence[Service]) -> Facts:
    """Returns a health sample of the services. No two machines have one of the same name."""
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


class Supervisor(Protocol):
    """Whatever runs the services: systemd, or `sglrig run`."""

    def waiting(self) -> list[Service]:
        """Returns those that are not ready yet. It raises if one has died."""

    def output(self, service: Service) -> tuple[str, bool]:
        """Returns the end of its log, and whether it runs a compiler."""

    def failure(self, service: Service, message: str) -> Failed: ...


def wait_until_ready(supervisor: Supervisor, services: Sequence[Service]) -> None:
    """Waits, and shows each worker's stage."""
    deadline = time.monotonic() + START_SECONDS
    starts = {one.name: Startup(len(one.gpus), time.monotonic()) for one in services}
    with step(f"Wait for {', '.join(starts)}") as progress:
        while waiting := supervisor.waiting():
            workers = [one for one in waiting if one.role != "router"]
            for worker in workers:
                start, was = starts[worker.name], starts[worker.name].stage
                start.see(*supervisor.output(worker), time.monotonic())
                if start.stage != was and not sys.stderr.isatty():
                    note(f"..  {worker.name}: {start.stage}")
            if time.monotonic() > deadline:
                raise supervisor.failure(
                    waiting[0], f"{waiting[0].name} is not ready after {progress.elapsed()}"
                )
            progress.detail = "; ".join(f"{one.name}: {starts[one.name]}" for one in workers)
            time.sleep(POLL_SECONDS)


@dataclass
class Systemd:
    connections: Connections
    services: Sequence[Service]
    seen: Facts  # the last sample

    def waiting(self) -> list[Service]:
        now = sample(self.connections, self.services)
        for service in self.services:
            was, unit = self.seen.units[service.unit], now.units[service.unit]
            # systemd restarts one that dies, so a new run is a death too.
            if not unit.queued and (not unit.alive or (was.alive and unit.invocation != was.invocation)):
                self.seen = self.seen if was.alive else now
                raise self.failure(
                    service, f"{service.name} died on {self.connections[service.machine].target}"
                )
        self.seen = now
        return [
            one
            for one in self.services
            if not (now.units[one.unit].running and one.ready_url in now.answering)
        ]

    def output(self, service: Service) -> tuple[str, bool]:
        has_run = self.seen.units[service.unit].invocation
        return self._journal(service, 100) if has_run else "", service.unit in self.seen.compiling

    def failure(self, service: Service, message: str) -> Failed:
        hint = f"for more of its journal: {hints.command('logs', self.connections.host.file, service.name)}"
        return Failed(message, hint, self._journal(service, 25), self.causes(service))

    def causes(self, service: Service) -> list[Problem]:
        return causes_in(self._journal(service, _DIAGNOSED_LINES), service)

    def _journal(self, service: Service, lines: int) -> str:
        run = self.seen.units[service.unit].invocation
        return journal_tail(self.connections[service.machine], service.unit, run, lines)


@contextmanager
def explained(ready: Systemd | None) -> Iterator[None]:
    """Adds to a failure what became of the services since they were ready."""
    try:
        yield
    except Failed as error:
        if ready:
            ready.waiting()
            error.problems += [cause for service in ready.services for cause in ready.causes(service)]
        raise


def prove_serving(
    connections: Connections,
    plan: Plan,
    model: Model,
    key: str = "",
    folders_of: Callable[[Worker], tuple[Path, Path]] | None = None,
    quiet: bool = False,
) -> ServerSettings:
    """Runs the smoke test on one model, and checks that its kernels are live."""
    with endpoint_of(plan, model, connections, key) as endpoint:
        settings = smoke_test(endpoint, quiet).settings
    if (kernels := prove_live(plan, model, reports_on(connections, model, folders_of))) != "stock":
        note(f"Kernels: {kernels}")
    return settings


def check_monitoring(connections: Connections, plan: Plan) -> None:
    """Raises if the monitoring is down. It starts in a second or two, long before the smoke test ends."""
    for machine in plan.addresses:
        units = Agent(connections[machine]).call(probe.units, [])
        for name, unit in units.items():
            if name in layout.MONITOR_UNITS and not unit.alive:
                raise Failed(f"{name} does not run", evidence=journal_tail(connections[machine], name))
        # A run now also keeps `status` from showing one from before the services were ready.
        if layout.CANARY_UNIT in units and connections[machine].run(_RUN_THE_CANARY).returncode:
            said = journal_tail(connections[machine], layout.CANARY_UNIT, lines=2)
            warn(f"the canary does not run on {connections[machine].target}: {said}")
