"""The real machines, as the executor on the controller sees them."""

from dataclasses import dataclass, field

from sglrig.agent import layout, secrets, systemd, unit_files
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import (
    Deregister,
    Install,
    Register,
    RunJob,
    SetKey,
    SmokeTest,
    Start,
    Step,
    Stop,
    WaitReady,
)
from sglrig.agent.probe import deployment
from sglrig.agent.probe.facts import Facts
from sglrig.base.console import POSITION, say, step, warn
from sglrig.deploy import readiness
from sglrig.deploy.goals import Situation
from sglrig.deploy.jobs import JobOutcome, run_job
from sglrig.deploy.prepare.ansible import play
from sglrig.deploy.prepare.provision import Provision
from sglrig.deploy.readiness import prove_serving
from sglrig.host.capacity import save_capacity
from sglrig.host.clients import save_settings
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release
from sglrig.plan.model import Plan
from sglrig.plan.services import DRAIN_SECONDS
from sglrig.verify.key import api_key


@dataclass
class RemoteHost:
    connections: Connections
    wanted: Plan | None  # with the services that it waits for and tests
    quiet: bool = False
    needs_all: bool = True  # whether each of the plan's machines must answer
    outcomes: list[JobOutcome] = field(default_factory=list)  # of the jobs that it has run
    _ready: readiness.Systemd | None = None

    @property
    def plan(self) -> Plan:
        assert self.wanted
        return self.wanted

    def verifying(self, release: Release) -> "RemoteHost":
        return RemoteHost(
            self.connections, release.plan_for(self.connections.host), quiet=True, needs_all=False
        )

    def observe(self, others: list[str]) -> dict[str, Facts]:
        """Returns what each machine has. One that is no longer needed may be dead, and is then left out."""
        have = {MAIN: Agent(self.connections.main).call(deployment.observe, others)}
        recorded = Situation(have).state.release
        wanted = self.wanted.addresses if self.wanted else {}
        known = [*wanted, *(recorded.units if recorded else ()), *self.connections.reached]
        for machine in dict.fromkeys(known):
            needed = self.needs_all and machine in wanted
            if machine != MAIN and (needed or self.connections.reaches(machine)):
                have[machine] = Agent(self.connections[machine]).call(deployment.observe, [])
        return have

    def apply(self, todo: Step) -> None:
        doing = ": ".join(filter(None, [POSITION.get(), str(todo)]))
        for machine in self.connections.reached:
            self.connections[machine].announce(doing, isinstance(todo, Deregister | Stop | Install | Start))
        match todo:
            case WaitReady():
                services = [one for one in self.plan.services if one.name in todo.names]
                self._ready = readiness.Systemd(
                    self.connections, services, readiness.sample(self.connections, services)
                )
                readiness.wait_until_ready(self._ready, services)
            case Register():
                with readiness.explained(self._ready):
                    apply_on(self.connections.main, todo)
            case SmokeTest():
                with readiness.explained(self._ready):
                    self._smoke_test()
            case _:
                self.outcomes += filter(None, [apply_on(self.connections[todo.machine], todo)])

    def _smoke_test(self) -> None:
        for model in self.plan.models:
            settings = prove_serving(self.connections, self.plan, model, quiet=self.quiet)
            if not self.quiet and (held := save_capacity(self.plan, model, settings)):
                say(f"The workers hold {held}.")
                for shortfall in dict.fromkeys(held.shortfalls(model)):
                    warn(shortfall)
                save_settings(self.plan)
        readiness.check_monitoring(self.connections, self.plan)


def apply_on(connection: Connection, todo: Step) -> JobOutcome | None:
    """Carries out a step that needs only its own machine. Returns the outcome of a job."""
    words = str(todo)
    title = words[:1].upper() + words[1:] + (f", on {todo.machine}" if todo.machine else "")
    match todo:
        case Provision():
            todo.run()
        case Install():
            Agent(connection).call(secrets.store_variables, todo)  # they never pass through Ansible
            public = {path: unit_files.split(text)[0] for path, text in todo.write.items()}
            variables = {"units_write": public, "units_delete": todo.delete, "units_link": todo.link}
            play(connection, "units", title, variables)
        case RunJob():
            return run_job(connection, todo.job, title)  # the services start again, however it ends
        case SetKey():
            with step(title):
                Agent(connection).call(secrets.store_for_the_router, str(layout.API_KEY), api_key())
        case _:
            with step(title):
                Agent(connection, 2 * DRAIN_SECONDS).call(systemd.ACTIONS[type(todo)], todo)
    return None
