"""All that was decided about a host: its models, each with its workers, its router and its machines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict

from sglrig.agent import layout
from sglrig.agent.flags import Flags, flag_value, spells, words_of
from sglrig.agent.router import ProxySettings
from sglrig.runtime.custom import Custom

WorkerRole = Literal["prefill", "decode", "both"]
Kernels = Literal["auto", "cuda", "triton", "stock"]
LOOPBACK = "127.0.0.1"
LOCAL = "local"  # the `ssh` that means this machine
NO_PROFILE = "none"
AMPERE_SM = (80, 86, 87, 89)  # where DeepSeek-V4 runs on sglrig's kernels alone
AMPERE_SWITCH = "SGLRIG_KERNELS_AMPERE"  # the variable that takes their route on any card
# Where SGLang calls the functions that the kernels hook. The CPU takes that branch too.
HOOKED_SM = (120, 0, *AMPERE_SM)
PARSERS = ("reasoning-parser", "tool-call-parser")
GIB = 2**30
SANDBOX = "sandbox"  # the `ssh` that means the throw-away host; sandbox:NAME is another one
MAIN = layout.MAIN


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class HostRef(Frozen):
    """All that a command takes from a host file, if it operates the release that the host has."""

    host: str
    file: str
    ssh: str


class Card(Frozen):
    name: str
    memory_gb: int | float  # as the maker states it, which is in GiB
    sm: int  # compute capability; 0 for the CPU
    reported_as: str  # a pattern for the name that nvidia-smi gives; empty takes any

    @property
    def device(self) -> str:
        return "cuda" if self.sm else "cpu"


class Detected(Frozen):
    """The parsers that fit a checkpoint, and what its chat template shows."""

    reasoning_parser: str | None
    tool_call_parser: str | None
    thinks: bool
    thinking_switch: bool = True
    keeps_reasoning: bool = True
    keeps_calls: bool = True

    def __str__(self) -> str:
        reasoning, tools = self.reasoning_parser or "none", self.tool_call_parser or "none"
        switch = "a switch" if self.thinks and self.thinking_switch else "no switch"
        said = f"reasoning parser {reasoning}, tool-call parser {tools}, {switch} for thinking"
        return said if self.keeps_calls else f"{said}. The template leaves earlier calls out of the prompt"


class Service(Frozen):
    """What a worker and the router have in common."""

    name: str
    role: WorkerRole | Literal["router"]
    runtime: str
    flags: Flags
    env: dict[str, str]
    private_env: list[str] = []  # the variables that the owner's files set. Any of them may be a secret
    gpus: list[int] = []
    port: int
    other_ports: list[int]
    machine: str = MAIN
    address: str = LOOPBACK

    def flag(self, name: str) -> str | None:
        """Returns the value of a flag that takes one word."""
        return value if isinstance(value := flag_value(self.flags, name), str) else None

    @property
    def argv(self) -> list[str]:
        """Returns its command, whose program is in the runtime's bin/."""
        return ["sglang", "serve", *words_of(self.flags)]

    @property
    def unit(self) -> str:
        return f"sglrig-{self.name}.service"

    @property
    def url(self) -> str:
        """Returns its own base URL. For the router that is smg's, behind the proxy."""
        return f"http://{self.address}:{self.flag('port')}"

    @property
    def ready_url(self) -> str:
        # smg's /health is 200 with no worker.
        return self.url + ("/readiness" if self.role == "router" else "/health")


class Worker(Service):
    role: WorkerRole
    place: int  # among the host file's workers
    base_runtime: str
    stand_in: bool = False  # see simulations.py
    tuning: str = ""  # workers with the same one read the same kernel table. It is empty if they read none
    snapshots: dict[str, str] = {}  # by flag, the folder that it loads in the place of a hub id. See hub.py

    @property
    def runs_remote_code(self) -> bool:
        return bool(flag_value(self.flags, "trust-remote-code"))

    @property
    def auto_parsers(self) -> list[str]:
        """Lists the flags whose parser the rehearsal is to choose."""
        return [name for name in PARSERS if self.flag(name) == "auto"]

    @property
    def model_name(self) -> str:
        return str(self.flag("served-model-name") or self.flag("model-path"))

    def with_values(self, values: Mapping[str, str | None]) -> "Worker":
        """Changes the flags that it has of these, in whichever spelling. None takes a flag out."""
        flags = self.flags
        for name, value in values.items():
            flags = flags | {typed: value or False for typed in flags if spells(typed, name)}
        return self.but(flags=flags)

    def reading(self, paths: Mapping[str, str]) -> "Worker":
        """Returns the same worker, reading its files from other places. The name that it serves stays."""
        moved = {name: paths.get(value) for name, value in self.flags.items() if isinstance(value, str)}
        changed = {name: path for name, path in moved.items() if path and name != "served-model-name"}
        return self.but(flags=self.flags | changed)


class Router(Service):
    routes: list[str]  # the words that name its workers, in which a flag may repeat
    proxy: ProxySettings

    @property
    def counts_url(self) -> str:
        return f"http://{LOOPBACK}:{self.proxy.usage_port}"

    @property
    def argv(self) -> list[str]:
        return ["smg", "launch", *self.routes, *words_of(self.flags)]


class Model(Frozen):
    """One model's part of a host."""

    name: str  # what clients ask for
    source: str  # a folder on the host, or a hub id
    workers: list[Worker]
    profile: str
    evidence: str
    assumptions: list[str] = []  # of a model that has no profile
    checkpoint: str = ""  # the description in deploy/checkpoints/ that stands for config files out of reach
    weights: list[str]  # folders on the host that its workers must be able to read
    downloads: list[str] = []  # hub ids
    weights_gb: float = 0  # in units of 10**9 bytes
    weights_in_ram_gb: float = 0  # of those, for each worker
    kernels: Kernels = "stock"
    sparse_mla: bool = False  # whether it is a model that the kernels are for
    context: int | None = None  # tokens, at most: the KV cache may hold fewer
    scripted: bool
    trained: bool = True
    thinks: bool
    thinking_switch: bool = True  # whether a request can turn thinking off
    efforts: list[str] = []  # tiers whose prompts differ, weakest first
    calls_tools: bool
    keeps_reasoning: bool = True  # whether an earlier step's reasoning reaches the prompt
    keeps_calls: bool = True  # whether its calls do
    detected: Detected | None = None

    def with_detected(self, detected: Detected | None) -> "Model":
        """Returns the same model, with the parsers that fit its template in the place of `auto`."""
        if not (detected and (self.profile == NO_PROFILE or any(one.auto_parsers for one in self.workers))):
            return self
        parsers = dict(zip(PARSERS, (detected.reasoning_parser, detected.tool_call_parser), strict=True))
        workers = [
            one.with_values({name: parsers[name] for name in one.auto_parsers}) for one in self.workers
        ]
        facts = detected.model_dump(include={"thinks", "thinking_switch", "keeps_reasoning", "keeps_calls"})
        facts["calls_tools"] = bool(detected.tool_call_parser)
        return self.but(workers=workers, detected=detected, **(facts if self.profile == NO_PROFILE else {}))


class Monitoring(Frozen):
    restart: bool = False  # whether the canary restarts what it finds stuck
    exporter_port: int | None = None
    prometheus_port: int | None = None
    grafana_port: int | None = None

    @property
    def ports(self) -> list[int]:
        return list(filter(None, [self.exporter_port, self.prometheus_port, self.grafana_port]))


class Notifications(Frozen):
    """Where the owner is told. Each URL is a secret."""

    urls: list[str] = []
    heartbeat: str = ""
    host: str = ""  # its name in the messages. It is empty without a URL


class Stack(Frozen):
    """What runs on a host. A release stores this, and so never says how the host is reached."""

    card: Card
    sglang: str  # a release's number, or the name of a commit or a wheel
    custom: Custom = Custom()
    models: list[Model]
    commits: dict[str, str] = {}  # see hub.py
    router: Router
    monitoring: Monitoring
    notifications: Notifications = Notifications()
    agent: str = ""  # the name of the agent's archive
    address: str = LOOPBACK  # of the main machine, as the others reach it
    replaces: list[str]
    hub_caches: list[str] = []  # others' Hugging Face caches on the host, read before anything is downloaded

    @property
    def workers(self) -> list[Worker]:
        return sorted((one for model in self.models for one in model.workers), key=lambda one: one.place)

    @property
    def services(self) -> list[Service]:
        return [*self.workers, self.router]

    @property
    def addresses(self) -> dict[str, str]:
        """Maps the name of each machine to its address."""
        return {MAIN: self.address} | {one.machine: one.address for one in self.workers if one.machine}

    @property
    def base_runtime(self) -> str:
        return self.workers[0].base_runtime

    @property
    def runtimes(self) -> list[str]:
        """Lists the runtimes in use, each after its base."""
        return list(dict.fromkeys([self.base_runtime, *(one.runtime for one in self.services)]))

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.router.port}"

    @property
    def stand_in(self) -> bool:
        return any(worker.stand_in for worker in self.workers)

    @property
    def exposed(self) -> bool:
        return bool(self.router.proxy.key_file)

    def model_of(self, worker: Service) -> Model:
        return next(model for model in self.models if worker.name in [one.name for one in model.workers])

    def takes_ampere_route(self, worker: Worker) -> bool:
        model, is_forced = self.model_of(worker), worker.env.get(AMPERE_SWITCH) == "1"
        return model.sparse_mla and model.kernels != "stock" and (is_forced or self.card.sm in AMPERE_SM)

    def with_models(self, change: Callable[[Model], Model]) -> Self:
        return self.but(models=list(map(change, self.models)))

    def with_workers(self, change: Callable[[Worker], Worker]) -> Self:
        return self.with_models(lambda model: model.but(workers=list(map(change, model.workers))))


class Plan(Stack, HostRef):
    """A stack, on the host that a host file names. Nothing after planning reads that file, or a profile."""

    @property
    def machines(self) -> list["Machine"]:
        return list(map(self.on, self.addresses))

    def on(self, machine: str) -> "Machine":
        return Machine(self, machine)

    @property
    def is_here(self) -> bool:
        return self.ssh.partition(":")[0] in (LOCAL, SANDBOX)

    @property
    def client_url(self) -> str:
        """Returns the URL for clients. For a router on every address, its host is a guess from `ssh`."""
        proxy = self.router.proxy
        host = next((one for one in proxy.addresses if one != LOOPBACK), LOOPBACK)
        if host == "0.0.0.0":
            named = urlsplit(f"//{self.ssh.removeprefix('ssh://')}").hostname
            host = named if named and not self.is_here and self.address == LOOPBACK else self.address
        return f"http{'s' if self.exposed and proxy.tls else ''}://{host}:{self.router.port}"


@dataclass(frozen=True)
class Machine:
    """One machine's part of a plan. Only the main one has the router, Prometheus and Grafana."""

    plan: Plan
    name: str

    @property
    def ssh(self) -> str:
        return self.name or self.plan.ssh

    @property
    def workers(self) -> list[Worker]:
        return [one for one in self.plan.workers if one.machine == self.name]

    @property
    def services(self) -> list[Service]:
        return [one for one in self.plan.services if one.machine == self.name]

    @property
    def cards(self) -> list[int]:
        return sorted(gpu for worker in self.workers for gpu in worker.gpus)

    @property
    def weights(self) -> list[str]:
        return sorted({folder for one in self.workers for folder in self.plan.model_of(one).weights})

    @property
    def runtimes(self) -> list[str]:
        """Lists the runtimes that it needs. The canary and the exporter run in the base on every machine."""
        return list(dict.fromkeys([self.plan.base_runtime, *(one.runtime for one in self.services)]))

    @property
    def replaces(self) -> list[str]:
        return [] if self.name else self.plan.replaces

    @property
    def monitoring(self) -> Monitoring:
        whole = self.plan.monitoring
        return whole.but(prometheus_port=None, grafana_port=None) if self.name else whole
