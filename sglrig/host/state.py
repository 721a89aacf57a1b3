"""What a host remembers between deploys, in state.json."""

import hashlib
import json
import time

from pydantic import BaseModel

from sglrig.agent import layout, stored
from sglrig.agent.messages import Replaced
from sglrig.agent.probe import deployment
from sglrig.base import hints
from sglrig.base.durations import as_iso
from sglrig.base.errors import Refused
from sglrig.base.version import version
from sglrig.host.migration import to_format_2
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.remote.lease import operator
from sglrig.plan import hub
from sglrig.plan.changes import changes
from sglrig.plan.model import HostRef, Model, Plan, Service, Stack
from sglrig.plan.units import monitoring
from sglrig.plan.units.rendering import render_units
from sglrig.runtime.archives import router_archive

FORMAT = 2
LONGEST_HISTORY = 200


class Release(BaseModel):
    """A stack and the text of its units. Rolling back to it needs neither a host file nor a template."""

    id: str
    stack: Stack
    units: dict[str, dict[str, str]]  # by machine, and then by name
    files: list[str] = []  # what it uses in layout.FILES
    deployed_from: HostRef  # only for the record, since the file and the way to the host may have changed
    sglrig: str | None = None  # the version that deployed it

    @classmethod
    def of(cls, plan: Plan) -> "Release":
        units = {machine.name: render_units(machine) for machine in plan.machines}
        return cls(
            id=hashlib.sha256(json.dumps(units, sort_keys=True).encode()).hexdigest()[:12],
            stack=Stack.model_validate(dict(plan)),
            units=units,
            files=[plan.agent, router_archive().name, monitoring.host_folder(plan).name],
            deployed_from=HostRef.model_validate(dict(plan)),
            sglrig=version(),
        )

    def plan_for(self, host: HostRef) -> Plan:
        return Plan(**dict(self.stack), host=host.host, file=host.file, ssh=host.ssh)

    def text_of(self, service: Service) -> str:
        return self.units[service.machine][service.unit]


class HistoryEntry(BaseModel):
    """One time that a release went into service. An earlier sglrig noted neither when nor by whom."""

    release: str
    time: str | None = None
    by: str | None = None
    sglrig: str | None = None
    changes: list[str] = []

    @classmethod
    def of(cls, release: Release, before: Release | None) -> "HistoryEntry":
        said = changes(before.stack, release.stack) or ["sglrig's own units"] if before else []
        return cls(release=release.id, sglrig=release.sglrig, changes=said)


class State(BaseModel):
    format: int = FORMAT
    release: Release | None = None  # the last one that passed the smoke test
    previous: Release | None = None
    replaced: dict[str, Replaced] = {}
    history: list[HistoryEntry] = []

    @property
    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    @property
    def releases(self) -> list[Release]:
        return list(filter(None, [self.release, self.previous]))

    @property
    def commits(self) -> dict[str, str]:
        return self.release.stack.commits if self.release else {}

    def serving(self, release: Release) -> "State":
        if self.release and self.release.id == release.id:
            return self
        entry = HistoryEntry.of(release, self.release)
        entry.time, entry.by = as_iso(time.time()), operator()
        history = [*self.whole_history, entry][-LONGEST_HISTORY:]
        return self.model_copy(update={"release": release, "previous": self.release, "history": history})

    @property
    def whole_history(self) -> list[HistoryEntry]:
        """Returns the history, oldest first. A state from before there was one has its two releases."""
        pairs = ((self.previous, None), (self.release, self.previous))
        return self.history or [HistoryEntry.of(release, before) for release, before in pairs if release]

    def completing(self, plan: Plan) -> Plan:
        """Returns the plan, with its last deploy's commits, and what that detected in the same checkpoint."""
        were = self.release.stack.models if self.release and self.release.stack.sglang == plan.sglang else []

        def completed(model: Model) -> Model:
            earlier = next((was.detected for was in were if was.source == model.source), None)
            return model if model.detected else model.with_detected(earlier)

        return hub.pinned(plan.with_models(completed), self.commits)


def read_state(connections: Connections) -> State:
    return parse_state(Agent(connections.main).call(deployment.state))


def deployed(connections: Connections) -> Release:
    """Returns the release that the host has, which may be older than the host file."""
    return release_in(read_state(connections), connections.host)


def release_in(state: State, host: HostRef) -> Release:
    if (release := state.release) is None:
        raise Refused(f"no deploy has finished on {host.ssh}", hints.command("deploy", host.file))
    return release


def deployed_plan(connections: Connections) -> Plan:
    return deployed(connections).plan_for(connections.host)


def parse_state(text: str | None) -> State:
    if text is None:
        return State()
    try:
        return stored.load(layout.STATE, text, lambda one: State.model_validate(to_format_2(one)), FORMAT)
    except stored.NewerFormat as error:
        raise Refused(f"{error} on this host", "upgrade sglrig") from None
    except stored.Unreadable as error:
        hint = "repair it, or move it away and deploy again; sglrig then forgets which units it replaced"
        raise Refused(f"{layout.STATE} on the host is damaged", hint, str(error)) from None
