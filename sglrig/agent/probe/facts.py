"""The probe's answers."""

from dataclasses import dataclass, field

from sglrig.agent.canary.report import CanaryReport
from sglrig.agent.messages import Desired


@dataclass
class Holder:
    """A process that holds a port or a card. No pid: it cannot be seen from the host."""

    pid: int | None = None
    command: str = ""
    cgroup: str = ""

    @property
    def units(self) -> list[str]:
        """Lists its units from the system's inwards: a user's own unit sits inside user@UID.service."""
        return [part for part in self.cgroup.split("/") if part.endswith((".service", ".scope", ".socket"))]


@dataclass
class Gpu:
    index: int
    name: str
    memory_mib: int | None
    sm: int | None = None
    uuid: str = ""
    holders: list[Holder] = field(default_factory=list)


@dataclass
class Gpus:
    cards: list[Gpu] = field(default_factory=list)
    error: str = ""


@dataclass
class System:
    platform: str = ""
    has_apt: bool = False
    has_user: bool = False
    has_router_user: bool = False


@dataclass
class Disk:
    device: int
    free_bytes: int


@dataclass
class Resources:
    glibc: str = ""
    memory_bytes: int = 0
    shm_bytes: int = 0
    memlock_bytes: int | None = None  # None: no limit
    disks: dict[str, Disk] = field(default_factory=dict)
    foreign_addresses: list[str] = field(default_factory=list)
    can_filter: bool = True


@dataclass
class Cuda:
    driver: str | None = None
    nvcc: str | None = None
    in_container: bool = False
    missing_nodes: list[str] = field(default_factory=list)
    translated: list[int] = field(default_factory=list)  # cards whose DMA goes through the IOMMU
    acs_bridges: list[str] = field(default_factory=list)
    no_peer_access: list[tuple[int, int]] = field(default_factory=list)
    uses_hmm: bool = False  # whether nvidia_uvm is loaded without uvm_disable_hmm


@dataclass
class Cached:
    complete: bool
    bytes: int
    faults: list[str]
    snapshot: str = ""
    commit: str = ""  # of the whole snapshot, here or elsewhere
    elsewhere: str = ""  # the whole snapshot in another cache, which the workers read or can read
    private: str = ""  # one that only its owner can read


@dataclass
class Process:
    """A running process that may be an SGLang server or a router."""

    holder: Holder
    argv: list[str]
    env: dict[str, str]
    folder: str
    home: str


@dataclass
class Unit:
    load: str = "not-found"
    active: str = "inactive"
    sub: str = "dead"
    file_state: str = ""
    invocation: str = ""
    restarts: int = 0
    job: str = ""
    text: str = ""  # of sglrig's own units only
    # The symbolic links that enable it, and where each points.
    links: dict[str, str] = field(default_factory=dict)
    other_starters: list[str] = field(default_factory=list)  # units that start it without such a link
    orphaned: bool = False  # it runs in a runtime that has been deleted since
    started_from: str = ""  # the router's text at its start. A deploy writes the new one before it stops it

    @property
    def running(self) -> bool:
        return self.active == "active"

    @property
    def alive(self) -> bool:
        """Whether it runs, or is on its way to being ready."""
        return self.running or (self.active == "activating" and self.sub != "auto-restart")

    @property
    def queued(self) -> bool:
        """Whether it was told to start, and waits for the network or a mount."""
        return self.active == "inactive" and bool(self.job)

    @property
    def meant_to_run(self) -> bool:
        """Whether it runs, starts, or is about to be restarted."""
        return self.active not in ("inactive", "failed")


@dataclass
class Facts:
    """What is known of one machine. The probe's function of a field's name fills it, or `observe` does."""

    system: System = field(default_factory=System)
    missing_packages: list[str] = field(default_factory=list)
    gpus: Gpus = field(default_factory=Gpus)
    ports: dict[int, list[Holder]] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    units: dict[str, Unit] = field(default_factory=dict)
    answering: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    existing: list[str] = field(default_factory=list)
    kernel_reports: dict[str, list[str]] = field(default_factory=dict)
    unpatched: dict[str, list[str]] = field(default_factory=dict)
    canary: CanaryReport | None = None
    capacity: Resources = field(default_factory=Resources)
    cuda: Cuda = field(default_factory=Cuda)
    broken_shards: dict[str, list[str]] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    downloaded: dict[str, Cached] = field(default_factory=dict)
    unreadable_files: list[str] = field(default_factory=list)
    unwritable: dict[str, str] = field(default_factory=dict)
    closed_devices: list[str] = field(default_factory=list)
    compile_error: str = ""
    compiling: list[str] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    matching: dict[str, str] = field(default_factory=dict)
    state: str | None = None
    pending: Desired | None = None
    jobs: list[str] = field(default_factory=list)  # running units that hold a worker's cards
    stored: list[str] = field(default_factory=list)  # paths that sglrig may delete
    key_digest: str = ""

    @property
    def installed(self) -> dict[str, Unit]:
        return {name: unit for name, unit in self.units.items() if unit.text}
