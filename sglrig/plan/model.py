"""The Plan: all that was decided about a host. Nothing after planning reads a host file or a profile."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sglrig.agent import layout
from sglrig.runtime.custom import Custom

WorkerRole = Literal["prefill", "decode", "both"]
Kernels = Literal["auto", "cuda", "triton", "stock"]
LOOPBACK = "127.0.0.1"
LOCAL = "local"  # the `ssh` that means this machine
NO_PROFILE = "none"
GIB = 2**30
SANDBOX = "sandbox"  # the `ssh` that means the throw-away host; sandbox:NAME is another one
MAIN = layout.MAIN


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Card(Frozen):
    name: str
    memory_gb: int | float  # as the maker states it, which is in GiB
    sm: int  # compute capability; 0 for the CPU
    reported_as: str  # a pattern for the name that nvidia-smi gives; empty takes any

    @property
    def device(self) -> str:
        return "cuda" if self.sm else "cpu"


class Detected(Frozen):
    """What SGLang detects in a checkpoint that has no profile."""

    reasoning_parser: str | None
    tool_call_parser: str | None
    thinks: bool

    def __str__(self) -> str:
        reasoning, tools = self.reasoning_parser or "none", self.tool_call_parser or "none"
        switch = "a switch" if self.thinks else "no switch"
        return f"reasoning parser {reasoning}, tool-call parser {tools}, {switch} for thinking"


class Model(Frozen):
    name: str  # what clients ask for
    source: str  # a folder on the host, or a hub id
    thinks: bool
    calls_tools: bool
    scripted: bool
    efforts: list[str] = []  # tiers whose prompts differ, weakest first
    context: int | None = None  # tokens, at most: the KV cache may hold fewer
    detected: Detected | None = None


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
    second_port: int | None = None  # on loopback. Codex's settings from earlier releases name it
    usage_port: int | None = None  # None in a stored release that had no named keys
    tls: Tls | None = None
    envelope: bool = False  # whether the workers can open one
    model: str = ""

    @property
    def listens_on(self) -> list[str]:
        second = [f"{LOOPBACK}:{self.second_port}"] if self.second_port else []
        return [f"{address}:{self.port}" for address in self.addresses] + second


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

    def flag(self, name: str) -> str | None:
        """Returns the value of one of its flags, in whichever spelling argparse would take."""
        value = None
        for word, following in zip(self.argv, [*self.argv[1:], None], strict=True):
            typed, joined, rest = word.partition("=")
            if len(typed) > 2 and f"--{name}".startswith(typed):
                value = rest if joined else following
        return value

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


class Plan(Frozen):
    host: str
    file: str
    ssh: str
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
    onhost: str = ""  # the name of the agent's bundle
    weights_gb: float = 0  # in units of 10**9 bytes
    downloads: list[str] = []  # hub ids
    address: str = LOOPBACK  # of the main machine, as the others reach it
    watch: Watch | None = None  # None in a stored release that had no canary
    hub_caches: list[str] = []  # others' Hugging Face caches on the host, read before anything is downloaded
    checkpoint: str = ""  # the description in deploy/checkpoints/ that stands for config files out of reach
    assumptions: list[str] = []  # of a plan that has no profile
    custom: Custom | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def workers(self) -> list[Service]:
        return [service for service in self.services if service.role != "router"]

    @property
    def router(self) -> Service:
        return self.services[-1]

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.router.port}"

    def runtime_of(self, service: Service) -> str:
        return service.runtime or self.runtime

    def in_runtime(self, runtime: str) -> "Plan":
        """Returns the same plan, with its workers in another runtime."""
        return self.model_copy(update={"runtime": runtime})

    def with_detected(self, detected: Detected | None) -> "Plan":
        """Returns the same plan, with the parsers that SGLang detects in the place of `auto`."""
        if detected is None or self.profile != NO_PROFILE:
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
        abilities = {"thinks": detected.thinks, "calls_tools": bool(detected.tool_call_parser)}
        model = self.model.model_copy(update=abilities | {"detected": detected})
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
        if all(service.role == "router" for service in services):
            part |= {"weights": [], "downloads": []}
        return self.model_copy(update=part)
