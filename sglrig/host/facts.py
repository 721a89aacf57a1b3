"""Asks the probe, and gives its answers types."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.plan import Plan
from sglrig.runtime.system import system_needs


class Holder(BaseModel):
    """A process that holds a port or a card. No pid: it cannot be seen from the host."""

    pid: int | None = None
    command: str = ""
    cgroup: str = ""

    @property
    def units(self) -> list[str]:
        """From the system's unit inwards: a user's own unit sits inside user@UID.service."""
        return [part for part in self.cgroup.split("/") if part.endswith((".service", ".scope"))]


class Gpu(BaseModel):
    index: int
    name: str
    memory_mib: int | None
    holders: list[Holder] = []


class Gpus(BaseModel):
    cards: list[Gpu] = []
    error: str = ""


class System(BaseModel):
    platform: str = ""
    has_apt: bool = False
    has_user: bool = False


class Unit(BaseModel):
    load: str = Field("not-found", alias="LoadState")
    active: str = Field("inactive", alias="ActiveState")
    sub: str = Field("dead", alias="SubState")
    file_state: str = Field("", alias="UnitFileState")
    invocation: str = Field("", alias="InvocationID")
    restarts: int = Field(0, alias="NRestarts")
    text: str = ""  # of sglrig's own units only
    links: dict[str, str] = {}  # the symbolic links that enable it, and where each points
    other_starters: list[str] = []  # units that start it without such a link

    @property
    def running(self) -> bool:
        return self.active == "active"

    @property
    def meant_to_run(self) -> bool:
        """Running, starting, or about to be restarted."""
        return self.active not in ("inactive", "failed")


class Facts(BaseModel):
    """Each field is one of the probe's functions, and keeps its default unless it was asked for."""

    system: System = System()
    missing_packages: list[str] = []
    gpus: Gpus = Gpus()
    ports: dict[int, list[Holder]] = {}
    unreadable: list[str] = []
    units: dict[str, Unit] = {}
    answering: list[str] = []
    files: dict[str, str] = {}
    existing: list[str] = []
    kernel_reports: dict[str, list[str]] = {}

    @property
    def installed(self) -> dict[str, Unit]:
        return {name: unit for name, unit in self.units.items() if unit.text}


def ask(connection: Connection, **questions: list[Any]) -> Facts:
    probe = Path(__file__).with_name("probe.py").read_text("utf-8")
    python = sys.executable if connection.is_local else "python3"
    answer = connection.output([python, "-I", "-B", "-", json.dumps(questions, default=str)], probe)
    # A login script may have printed something first.
    return Facts.model_validate_json(answer.splitlines()[-1])


def units_question(names: Iterable[str]) -> list[Any]:
    return [list(names), layout.UNITS, layout.MARK]


def survey(connection: Connection, plan: Plan, reader: str | None, **more: list[Any]) -> Facts:
    """All that preflight judges. `reader` must be able to read the weights; None is the current user."""
    if plan.card.sm:
        more["gpus"] = []
    return ask(
        connection,
        system=[layout.USER],
        missing_packages=[system_needs(plan.card.device)],
        ports=[[port for service in plan.services for port in (service.port, *service.other_ports)]],
        unreadable=[plan.weights, reader],
        **more,
    )
