"""The real machines, as the executor on the controller sees them."""

from dataclasses import dataclass, field

from sglrig.agent import layout, secrets, systemd, unit_files
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Install, Machine, Register, RunJob, SetKey, SmokeTest, Step, WaitReady
from sglrig.agent.probe.facts import Facts
from sglrig.base.console import note, say, step
from sglrig.deploy import readiness
from sglrig.deploy.goals import Situation
from sglrig.deploy.jobs import JobOutcome, run_job
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.prepare.ansible import play
from sglrig.deploy.prepare.provision import Provision
from sglrig.host import capacity
from sglrig.host.clients import remember
from sglrig.host.endpoints import endpoint_of, hosts_key
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release
from sglrig.plan import Plan
from sglrig.plan.services import DRAIN_SECONDS
from sglrig.verify.key import api_key
from sglrig.verify.smoke_test import smoke_test


@dataclass
class RemoteHost:
    connections: Connections
    wanted: Plan | None  # with the services that it waits for and tests
    quiet: bool = False
    needs_all: bool = True  # whether each of the plan's machines must answer
    outcomes: list[JobOutcome] = field(default_factory=list)  # of the jobs that it has run
    _ready: Facts = field(default_factory=Facts)

    @property
    def plan(self) -> Plan:
        assert self.wanted
        return self.wanted

    def verifying(self, release: Release) -> "RemoteHost":
        return RemoteHost(self.connections, release.plan, quiet=True, needs_all=False)

    def observe(self, others: list[str]) -> dict[str, Machine]:
        """Returns what each machine has. One that is no longer needed may be dead, and is then left out."""
        have = {MAIN: Agent(self.connections.main).call(systemd.observe, others)}
        recorded = Situation(have).state.release
        wanted = self.wanted.machines if self.wanted else {}
        known = [*wanted, *(recorded.plan.machines if recorded else ()), *self.connections.reached]
        for machine in dict.fromkeys(known):
            needed = self.needs_all and machine in wanted
            if machine != MAIN and (needed or self.connections.reaches(machine)):
                have[machine] = Agent(self.connections[machine]).call(systemd.observe, [])
        return have

    def apply(self, todo: Step) -> None:
        match todo:
            case WaitReady():
                services = [one for one in self.plan.services if one.name in todo.names]
                self._ready = readiness.wait_until_ready(self.connections, services)
            case Register():
                with readiness.explained(self.connections, self.plan, self._ready):
                    apply_on(self.connections.main, todo)
            case SmokeTest():
                with readiness.explained(self.connections, self.plan, self._ready):
                    self._smoke_test()
            case _:
                self.outcomes += filter(None, [apply_on(self.connections[todo.machine], todo)])

    def _smoke_test(self) -> None:
        with hosts_key(self.plan, self.connections):
            for part in self.plan.by_model():
                self._test_model(part)
        readiness.check_monitoring(self.connections, self.plan)

    def _test_model(self, plan: Plan) -> None:
        connections = self.connections
        with endpoint_of(plan, connections) as target:
            settings = smoke_test(target, self.quiet).settings
        if (kernels := prove_live(plan, reports_on(connections, plan))) != "stock":
            note(f"Kernels: {kernels}")
        if not self.quiet and (held := capacity.measured(plan, settings.context, settings.slots)):
            say(f"The workers hold {held}.")
            for shortfall in dict.fromkeys(held.shortfalls(plan)):
                note(f"warning: {shortfall}")
            remember(plan.known_as(connections.host), held)


def apply_on(connection: Connection, todo: Step) -> JobOutcome | None:
    """Carries out a step that needs only its own machine. Returns the outcome of a job."""
    words = str(todo)
    title = words[:1].upper() + words[1:] + f", on {todo.machine}" * bool(todo.machine)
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
