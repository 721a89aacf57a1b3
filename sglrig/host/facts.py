"""Asks the probe, and gives its answers types."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.plan import Plan
from sglrig.runtime.system import deploy_needs, system_needs

_PROBES = ("probe_resources.py", "probe_worker.py", "probe.py")
_FUTURE = "from __future__ import annotations"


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
    sm: int | None = None
    uuid: str = ""
    holders: list[Holder] = []


class Gpus(BaseModel):
    cards: list[Gpu] = []
    error: str = ""


class System(BaseModel):
    platform: str = ""
    has_apt: bool = False
    has_user: bool = False


class Disk(BaseModel):
    device: int
    free_bytes: int


class Capacity(BaseModel):
    glibc: str = ""
    memory_bytes: int = 0
    shm_bytes: int = 0
    memlock_bytes: int | None = None  # None: no limit
    disks: dict[str, Disk] = {}
    foreign_addresses: list[str] = []
    can_filter: bool = True


class Cuda(BaseModel):
    driver: str | None = None
    nvcc: str | None = None
    in_container: bool = False
    missing_nodes: list[str] = []
    translated: list[int] = []  # cards whose DMA goes through the IOMMU
    acs_bridges: list[str] = []
    no_peer_access: list[tuple[int, int]] = []


class Cached(BaseModel):
    complete: bool
    bytes: int
    faults: list[str]
    snapshot: str = ""
    elsewhere: str = ""  # the whole snapshot in another cache, which the workers read or can read
    private: str = ""  # one that only its owner can read


class Process(BaseModel):
    """A running process that may be an SGLang server or a router."""

    holder: Holder
    argv: list[str]
    env: dict[str, str]
    folder: str
    home: str


class Unit(BaseModel):
    load: str = Field("not-found", alias="LoadState")
    active: str = Field("inactive", alias="ActiveState")
    sub: str = Field("dead", alias="SubState")
    file_state: str = Field("", alias="UnitFileState")
    invocation: str = Field("", alias="InvocationID")
    restarts: int = Field(0, alias="NRestarts")
    job: str = Field("", alias="Job")
    text: str = ""  # of sglrig's own units only
    links: dict[str, str] = {}  # the symbolic links that enable it, and where each points
    other_starters: list[str] = []  # units that start it without such a link

    @property
    def running(self) -> bool:
        return self.active == "active"

    @property
    def alive(self) -> bool:
        """Running, or on its way to being ready."""
        return self.running or (self.active == "activating" and self.sub != "auto-restart")

    @property
    def queued(self) -> bool:
        """Told to start, and waiting for the network."""
        return self.active == "inactive" and bool(self.job)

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
    listed: list[str] = []
    kernel_reports: dict[str, list[str]] = {}
    unpatched: list[str] = []
    canary: dict[str, Any] | None = None
    capacity: Capacity = Capacity()
    cuda: Cuda = Cuda()
    broken_shards: dict[str, list[str]] = {}
    downloaded: dict[str, Cached] = {}
    unreadable_files: list[str] = []
    unwritable: dict[str, str] = {}
    closed_devices: list[str] = []
    compile_error: str = ""
    compiling: list[str] = []
    processes: list[Process] = []
    matching: dict[str, str] = {}

    @property
    def installed(self) -> dict[str, Unit]:
        return {name: unit for name, unit in self.units.items() if unit.text}


def ask(connection: Connection, **questions: list[Any]) -> Facts:
    python = sys.executable if connection.is_local else "python3"
    return ask_through(connection, questions, lambda arguments: [python, *arguments])


def ask_through(
    connection: Connection,
    questions: dict[str, list[Any]],
    launcher: Callable[[list[str]], list[str]],
    seconds: float = 120,
) -> Facts:
    """`launcher` turns Python's arguments into the command that is run."""
    parts = [Path(__file__).with_name(name).read_text("utf-8").replace(_FUTURE, "") for name in _PROBES]
    command = launcher(["-I", "-B", "-", json.dumps(questions, default=str)])
    answer = connection.output(command, "\n".join([_FUTURE, *parts]), seconds)
    # A login script may have printed something first.
    return Facts.model_validate_json(answer.splitlines()[-1])


def units_question(names: Iterable[str]) -> list[Any]:
    return [list(names), layout.UNITS, layout.MARK]


def survey(connection: Connection, plan: Plan, reader: str | None, **more: list[Any]) -> Facts:
    """All that preflight judges. `reader` must be able to read the weights; None is the current user."""
    if any(service.gpus for service in plan.services):
        more["gpus"] = []
    ports = [port for service in plan.services for port in (service.port, *service.other_ports)]
    needs = system_needs(plan.card.device)
    if reader and plan.watch:  # a deploy
        ports += plan.watch.ports
        needs |= deploy_needs(bool(plan.watch.prometheus_port), bool(plan.watch.grafana_port))
    return ask(
        connection,
        system=[layout.USER],
        missing_packages=[needs],
        ports=[ports],
        **{"unreadable": [plan.weights, reader]} | more,
    )
