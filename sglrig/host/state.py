"""What a host remembers between deploys, in state.json."""

import hashlib
import json

from pydantic import BaseModel, Field

from sglrig.agent import layout
from sglrig.agent.messages import Replaced
from sglrig.agent.probe import machine as probe
from sglrig.base import hints
from sglrig.base.errors import Refused
from sglrig.base.version import version
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.plan import HostRef, Plan, Service, hub
from sglrig.plan.model import MAIN
from sglrig.plan.units import monitoring
from sglrig.plan.units.rendering import render_units
from sglrig.runtime.archives import router_archive

FORMAT = 1


class Release(BaseModel):
    """A plan and the text of its units. Rolling back to it needs neither a host file nor a template."""

    id: str
    plan: Plan
    units: dict[str, str]  # of the main machine
    elsewhere: dict[str, dict[str, str]] = {}
    files: list[str] = []  # what it uses in layout.FILES
    sglrig: str | None = Field(
        default=None, exclude_if=lambda value: value is None
    )  # the one that deployed it

    @classmethod
    def of(cls, plan: Plan) -> "Release":
        units = {machine: render_units(plan, machine) for machine in plan.machines}
        digest = hashlib.sha256(json.dumps(units, sort_keys=True).encode()).hexdigest()
        files = [plan.onhost, router_archive().name, monitoring.host_folder(plan).name]
        return cls(
            id=digest[:12], plan=plan, units=units.pop(MAIN), elsewhere=units, files=files, sglrig=version()
        )

    def units_on(self, machine: str) -> dict[str, str]:
        return self.units if machine == MAIN else self.elsewhere.get(machine, {})

    def text_of(self, service: Service) -> str:
        return self.units_on(service.machine)[service.unit]


class State(BaseModel):
    format: int = FORMAT
    release: Release | None = None  # the last one that passed the smoke test
    previous: Release | None = None
    replaced: dict[str, Replaced] = {}

    @property
    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def serving(self, release: Release) -> "State":
        if self.release and self.release.id == release.id:
            return self
        return self.model_copy(update={"release": release, "previous": self.release})

    def completing(self, plan: Plan) -> Plan:
        """Returns the plan, with its last deploy's commits, and what that detected in the same checkpoint."""
        were = self.release.plan.by_model() if self.release else []

        def completed(part: Plan) -> Plan:
            earlier = next((was.model.detected for was in were if was.detects_like(part)), None)
            return part if part.model.detected else part.with_detected(earlier)

        return hub.pinned(plan.for_each_model(completed), self.commits)

    def replacing(self, replaced: dict[str, Replaced]) -> "State":
        return self.model_copy(update={"replaced": replaced})

    @property
    def commits(self) -> dict[str, str]:
        return self.release.plan.commits if self.release else {}

    @property
    def runtimes(self) -> list[str]:
        return [
            name for release in (self.release, self.previous) if release for name in release.plan.runtimes
        ]

    @property
    def files(self) -> list[str]:
        return [name for release in (self.release, self.previous) if release for name in release.files]


def read_state(connection: Connection) -> State:
    return parse_state(Agent(connection).call(probe.files, [str(layout.STATE)]).get(str(layout.STATE)))


def deployed(connection: Connection, host: HostRef) -> Release:
    """Returns the release that the host has, which may be older than the host file."""
    release = read_state(connection).release
    if release is None:
        raise Refused(f"no deploy has finished on {host.ssh}", hints.command("deploy", host.file))
    return release


def parse_state(text: str | None) -> State:
    if text is None:
        return State()
    try:
        if json.loads(text)["format"] > FORMAT:
            raise Refused(f"a newer sglrig wrote {layout.STATE} on this host", "upgrade sglrig")
        return State.model_validate_json(text)
    except (ValueError, TypeError, KeyError) as error:
        raise Refused(
            f"{layout.STATE} on the host is damaged",
            "repair it, or move it away and deploy again; sglrig then forgets which units it replaced",
            "\n".join(str(error).splitlines()[:3]),
        ) from None
