"""What a machine has, what it should have, and the steps that lead from one to the other."""

from dataclasses import dataclass, field
from pathlib import Path

from sglrig.agent.layout import UNITS


@dataclass
class Replaced:
    """Someone else's unit, as it was before sglrig took over from it."""

    active: bool
    links: dict[str, str]


@dataclass
class Desired:
    """What one machine should have. pending.json holds one."""

    units: dict[str, str]  # the text of each
    start: bool = True
    take: list[str] = field(default_factory=list)  # others' units, to stop and disable
    give: dict[str, Replaced] = field(default_factory=dict)  # others' units, to restore
    state: str | None = None  # the text of state.json; None leaves it
    enabled: bool = True  # False: stopped on purpose. Only the monitors run, after a reboot too


@dataclass
class Job:
    """A one-off program in a transient unit, which outlives SSH and keeps its journal."""

    unit: str
    argv: list[str]
    title: str = ""
    purpose: str = ""  # of jobs with the same one, the first does the work of all
    variables: str = ""  # the text of its EnvironmentFile


@dataclass
class Goal:
    """What all the machines should have, and how carefully to get there."""

    machines: dict[str, Desired]
    fallback: dict[str, Desired] = field(default_factory=dict)  # what to restore if that fails
    verify: bool = False  # wait for the services, and run the smoke test
    rolling: bool = False  # replace workers one at a time, where that is safe
    restart: list[str] = field(default_factory=list)  # units to restart although their text allows it
    jobs: dict[str, list[Job]] = field(default_factory=dict)  # by worker unit, to run while it is stopped
    key_digest: str = ""  # of the API key; empty keeps the host's
    keep: list[str] | None = None  # the runtimes and files in use; None deletes nothing
    purge: bool = False  # delete all that sglrig stores
    trial: bool = False  # commit nothing, so that the automatic rollback stays armed


@dataclass
class ListedWorker:
    """A worker, as the router lists it."""

    name: str
    role: str
    url: str
    bootstrap_port: int | None = None


@dataclass
class Step:
    machine: str

    changes = True  # False for a step that a deploy runs even when nothing differs


@dataclass
class ArmRollback(Step):
    fallback: Desired

    def __str__(self) -> str:
        return "arm the automatic rollback"


@dataclass
class Deregister(Step):
    router: str
    worker: ListedWorker

    def __str__(self) -> str:
        return f"take {self.worker.name} out of the router"


@dataclass
class Stop(Step):
    units: dict[str, str]  # the reason for each
    outage: bool = False
    following: list[str] = field(default_factory=list)  # units that stop next, and that these may wait for

    def __str__(self) -> str:
        return f"stop: {' '.join(self.units)}"


@dataclass
class Install(Step):
    write: dict[str, str] = field(default_factory=dict)  # path -> text
    delete: list[str] = field(default_factory=list)  # paths: unit files, and the links that enable a unit
    link: dict[str, str] = field(default_factory=dict)  # path -> where it points

    def __str__(self) -> str:
        files = [path for path in self.delete if Path(path).parent == UNITS]
        links = [path for path in self.delete if str(UNITS / Path(path).name) not in files]
        parts = {"write": self.write, "enable": self.link, "disable": links, "delete": files}
        named = {verb: dict.fromkeys(Path(one).name for one in paths) for verb, paths in parts.items()}
        return "; ".join(f"{verb}: {' '.join(names)}" for verb, names in named.items() if names)


@dataclass
class RunJob(Step):
    job: Job

    def __str__(self) -> str:
        return self.job.title


@dataclass
class Start(Step):
    units: list[str]

    def __str__(self) -> str:
        return f"start: {' '.join(self.units)}"


@dataclass
class WaitReady(Step):
    names: list[str]  # of services, on any machine

    changes = False

    def __str__(self) -> str:
        return f"wait for {', '.join(self.names)}"


@dataclass
class Register(Step):
    router: str
    workers: list[ListedWorker]

    changes = False

    def __str__(self) -> str:
        return f"register {', '.join(worker.name for worker in self.workers)} with the router"


@dataclass
class SmokeTest(Step):
    changes = False

    def __str__(self) -> str:
        return "run the smoke test"


@dataclass
class Commit(Step):
    """Writes the state, and then disarms the automatic rollback."""

    state: str | None

    def __str__(self) -> str:
        return "disarm the automatic rollback" if self.state is None else "record the release"


@dataclass
class SetKey(Step):
    """The key itself stays with the controller."""

    replaces: bool

    def __str__(self) -> str:
        return f"{'replace the API key with' if self.replaces else 'set the API key to'} SGLRIG_API_KEY"


@dataclass
class Delete(Step):
    paths: list[str]

    def __str__(self) -> str:
        return f"delete: {' '.join(self.paths)}"
