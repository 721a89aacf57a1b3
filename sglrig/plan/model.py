"""The Plan: all that was decided about a host. Nothing after planning reads a host file or a profile."""

from collections.abc import Callable
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from sglrig.agent import layout
from sglrig.runtime.custom import Custom

WorkerRole = Literal["prefill", "decode", "both"]
Kernels = Literal["auto", "cuda", "triton", "stock"]
LOOPBACK = "127.0.0.1"
LOCAL = "local"  # the `ssh` that means this machine
NO_PROFILE = "none"
HOOKED_SM = (120, 0)  # where SGLang calls the functions that the kernels hook. The CPU takes that branch too
PARSERS = ("reasoning-parser", "tool-call-parser")
GIB = 2**30
SANDBOX = "sandbox"  # the `ssh` that means the throw-away host; sandbox:NAME is another one
MAIN = layout.MAIN
SOURCES = ("weights", "downloads")  # the fields of a plan that list what its workers load


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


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


class Model(Frozen):
    name: str  # what clients ask for
    source: str  # a folder on the host, or a hub id
    thinks: bool
    calls_tools: bool
    scripted: bool
    efforts: list[str] = []  # tiers whose prompts differ, weakest first
    context: int | None = None  # tokens, at most: the KV cache may hold fewer
    detected: Detected | None = None
    thinking_switch: bool = True  # whether a request can turn thinking off
    keeps_reasoning: bool = True  # whether an earlier step's reasoning reaches the prompt
    keeps_calls: bool = True  # whether its calls do
    trained: bool = True
    sparse_mla: bool = False  # whether it is a model that the kernels are for


class Tls(Frozen):
    """Files on the host."""

    cert: str
    key: str


class Proxy(Frozen):
    """What stands in front of smg. See sglrig/agent/router/."""

    addresses: list[str]
    port: int
    upstream: str
    needs_key: bool = False
    usage_port: int | None = None  # None in a stored release that had no named keys
    tls: Tls | None = None
    envelope: bool = False  # whether the workers can open one
    model: str = ""
    # On a host with several models: all their names, and the URLs of their workers.
    models: list[str] = Field(default=[], exclude_if=lambda value: not value)
    workers: list[str] = Field(default=[], exclude_if=lambda value: not value)
    # Beside prefill and decode, smg's flags cannot name a worker of the role both.
    registers: list[str] = Field(default=[], exclude_if=lambda value: not value)
    origins: list[str] = Field(default=[], exclude_if=lambda value: not value)
    media_hosts: list[str] = Field(default=[], exclude_if=lambda value: not value)
    share_cache: bool = Field(default=False, exclude_if=lambda value: not value)
    stores: list[str] = Field(default=[], exclude_if=lambda value: not value)  # the workers of the role both

    @property
    def listens_on(self) -> list[str]:
        return [f"{address}:{self.port}" for address in self.addresses]


class Service(Frozen):
    name: str
    role: WorkerRole | Literal["router"]
    argv: list[str]  # argv[0] is a program in the runtime's bin/
    env: dict[str, str]
    gpus: list[int]
    port: int
    other_ports: list[int]
    ready_path: str
    door: Proxy | None = None  # the router's proxy, by its name in JSON
    machine: str = MAIN
    address: str = LOOPBACK
    runtime: str = ""  # if it is not the plan's
    stand_in: bool = False  # see sglrig/simulated.py
    # Workers with the same one read the same kernel table. It is empty for a worker that reads none.
    tuning: str = Field(default="", exclude_if=lambda value: not value)
    # The variables that the owner's files set. Any of them may be a secret.
    private_env: list[str] = Field(default=[], exclude_if=lambda value: not value)
    # By flag, the folder of the commit that it loads in the place of a hub id. See hub.py.
    snapshots: dict[str, str] = Field(default={}, exclude_if=lambda value: not value)

    def flag(self, name: str) -> str | None:
        """Returns the value of one of its flags, in whichever spelling argparse would take."""
        value = None
        for word, following in zip(self.argv, [*self.argv[1:], None], strict=True):
            typed, joined, rest = word.partition("=")
            if len(typed) > 2 and f"--{name}".startswith(typed):
                value = rest if joined else following
        return value

    @property
    def runs_remote_code(self) -> bool:
        return any(len(word) > 2 and "--trust-remote-code".startswith(word) for word in self.argv)

    @property
    def auto_parsers(self) -> list[str]:
        """Lists the flags whose parser the rehearsal is to choose."""
        return [name for name in PARSERS if self.flag(name) == "auto"]

    @property
    def model_name(self) -> str | None:
        return self.flag("served-model-name") or self.flag("model-path")

    @property
    def proxy(self) -> Proxy | None:
        return self.door

    @property
    def unit(self) -> str:
        return f"sglrig-{self.name}.service"

    @property
    def url(self) -> str:
        """Returns its base URL. For the router, that is smg's own."""
        return self.proxy.upstream if self.proxy else f"http://{self.address}:{self.port}"

    @property
    def ready_url(self) -> str:
        return self.url + self.ready_path


class Watch(Frozen):
    """The canary and the monitoring."""

    restart: bool
    exporter_port: int
    prometheus_port: int | None
    grafana_port: int | None

    @property
    def ports(self) -> list[int]:
        return list(filter(None, [self.exporter_port, self.prometheus_port, self.grafana_port]))


class Served(Frozen):
    """One of a host's several models: its workers' names, and its own value for these fields of the plan."""

    workers: list[str]
    profile: str
    evidence: str
    model: Model
    weights: list[str]
    kernels: Kernels
    weights_gb: float
    downloads: list[str]
    checkpoint: str
    assumptions: list[str]


class Plan(HostRef):
    card: Card
    profile: str
    evidence: str
    model: Model
    sglang: str  # a release's number, or the name of a commit or a wheel
    runtime: str
    services: list[Service]  # the workers, then the router
    weights: list[str]  # folders on the host that the services must be able to read
    replaces: list[str]
    kernels: Kernels = "stock"
    onhost: str = ""  # the name of the agent's archive
    weights_gb: float = 0  # in units of 10**9 bytes
    downloads: list[str] = []  # hub ids
    address: str = LOOPBACK  # of the main machine, as the others reach it
    watch: Watch | None = None  # None in a stored release that had no canary
    hub_caches: list[str] = []  # others' Hugging Face caches on the host, read before anything is downloaded
    checkpoint: str = ""  # the description in deploy/checkpoints/ that stands for config files out of reach
    assumptions: list[str] = []  # of a plan that has no profile
    custom: Custom | None = Field(default=None, exclude_if=lambda value: value is None)
    # With several, `weights` and `downloads` cover them all, and the other fields describe the first.
    models: list[Served] = Field(default=[], exclude_if=lambda value: not value)
    commits: dict[str, str] = Field(default={}, exclude_if=lambda value: not value)  # see hub.py

    @property
    def workers(self) -> list[Service]:
        return [service for service in self.services if service.role != "router"]

    @property
    def router(self) -> Service:
        return self.services[-1]

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.router.port}"

    @property
    def client_url(self) -> str:
        """Returns the URL for clients. For a router on every address, its host is a guess from `ssh`."""
        proxy = self.router.proxy
        host = next((one for one in proxy.addresses if one != LOOPBACK), LOOPBACK) if proxy else LOOPBACK
        if host == "0.0.0.0":
            named = urlsplit(f"//{self.ssh.removeprefix('ssh://')}").hostname
            host = named if named and not self.is_here and self.address == LOOPBACK else self.address
        return f"http{'s' if self.exposed and proxy and proxy.tls else ''}://{host}:{self.router.port}"

    @property
    def is_here(self) -> bool:
        return self.ssh.partition(":")[0] in (LOCAL, SANDBOX)

    def known_as(self, other: HostRef) -> "Plan":
        """Returns a stored plan under today's host file, which may be another, or have another path."""
        return self.model_copy(update={"host": other.host, "file": other.file, "ssh": other.ssh})

    def serving(self, served: Served) -> "Plan":
        """Returns one model's part: its workers, and the router."""
        services = [one for one in self.services if one.role == "router" or one.name in served.workers]
        own = {name: value for name, value in served if name != "workers"}
        return self.model_copy(update=own | {"services": services})

    def by_model(self) -> list["Plan"]:
        """Returns a part for each model that has a worker in this plan."""
        return [part for part in map(self.serving, self.models) if part.workers] or [self]

    def of(self, service: Service) -> "Plan":
        """Returns the part of that service's model."""
        return next(part for part in self.by_model() if service.name in [one.name for one in part.services])

    def for_each_model(self, change: Callable[["Plan"], "Plan"]) -> "Plan":
        """Returns the same plan, with what `change` makes of each part's model and workers."""
        parts = [change(part) for part in self.by_model()]
        services = {service.name: service for part in parts for service in part.services}
        models = {part.model.name: part.model for part in parts}
        return self.model_copy(
            update={
                "services": [services[one.name] for one in self.services],
                "model": models.get(self.model.name, self.model),
                "models": [
                    one.model_copy(update={"model": models.get(one.model.name, one.model)})
                    for one in self.models
                ],
            }
        )

    def runtime_of(self, service: Service) -> str:
        return service.runtime or self.runtime

    def in_runtime(self, runtime: str) -> "Plan":
        """Returns the same plan, with its workers in another runtime."""
        return self.model_copy(update={"runtime": runtime})

    def with_detected(self, detected: Detected | None) -> "Plan":
        """Returns the same plan, with the parsers that fit its template in the place of `auto`."""
        if detected is None or not (
            self.profile == NO_PROFILE or any(one.auto_parsers for one in self.workers)
        ):
            return self
        parsers = {
            "--reasoning-parser": detected.reasoning_parser,
            "--tool-call-parser": detected.tool_call_parser,
        }
        services = []
        for service in self.services:
            argv = list(service.argv)
            for flag, parser in parsers.items():
                if flag in argv and service.flag(flag[2:]) == "auto":
                    at = argv.index(flag)
                    argv[at : at + 2] = [flag, parser] if parser else []
            services.append(service.model_copy(update={"argv": argv}))
        facts = detected.model_dump(include={"thinks", "thinking_switch", "keeps_reasoning", "keeps_calls"})
        facts["calls_tools"] = bool(detected.tool_call_parser)
        model = self.model.model_copy(
            update=(facts if self.profile == NO_PROFILE else {}) | {"detected": detected}
        )
        return self.model_copy(update={"services": services, "model": model})

    def detects_like(self, other: "Plan") -> bool:
        return (self.model.source, self.sglang) == (other.model.source, other.sglang)

    @property
    def runtimes(self) -> list[str]:
        """Lists the runtimes in use. The canary and the exporter need SGLang's on every machine."""
        return list(dict.fromkeys([self.runtime, *map(self.runtime_of, self.services)]))

    @property
    def stand_in(self) -> bool:
        return any(worker.stand_in for worker in self.workers)

    @property
    def exposed(self) -> bool:
        return bool(self.router.proxy and self.router.proxy.needs_key)

    @property
    def machines(self) -> dict[str, str]:
        """Maps each machine to its address."""
        return {MAIN: self.address} | {one.machine: one.address for one in self.workers if one.machine}

    def on(self, machine: str) -> "Plan":
        """Returns one machine's part. Only the main machine's has a router."""
        services = [service for service in self.services if service.machine == machine]
        part: dict[str, object] = {"services": services}
        if machine != MAIN:
            watch = self.watch and self.watch.model_copy(
                update={"prometheus_port": None, "grafana_port": None}
            )
            part |= {"ssh": machine, "replaces": [], "watch": watch}
        here = [one for one in self.by_model() if any(worker.machine == machine for worker in one.workers)]
        part |= {key: sorted({name for one in here for name in getattr(one, key)}) for key in SOURCES}
        return self.model_copy(update=part)
