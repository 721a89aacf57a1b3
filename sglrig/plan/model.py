"""The Plan: all that was decided about a host. Nothing after planning reads a host file or a profile."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

WorkerRole = Literal["prefill", "decode", "both"]
Kernels = Literal["auto", "cuda", "triton", "stock"]
LOOPBACK = "127.0.0.1"
LOCAL = "local"  # the `ssh` that means this machine
SANDBOX = "sandbox"  # the `ssh` that means the throw-away host


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Card(Frozen):
    name: str
    memory_gb: int
    sm: int  # compute capability; 0 for the CPU
    reported_as: str  # a pattern for the name that nvidia-smi gives

    @property
    def device(self) -> str:
        return "cuda" if self.sm else "cpu"


class Model(Frozen):
    name: str  # what clients ask for
    source: str  # a folder on the host, or a hub id
    thinks: bool
    calls_tools: bool
    scripted: bool
    efforts: list[str] = []  # tiers whose prompts differ, weakest first
    context: int | None = None  # tokens, at most: the KV cache may hold fewer


class Door(Frozen):
    """What stands in front of smg. See onhost/sglrig_onhost/door.py."""

    addresses: list[str]
    port: int
    upstream: str
    needs_key: bool = False


class Service(Frozen):
    name: str
    role: WorkerRole | Literal["router"]
    argv: list[str]  # argv[0] is a program in the runtime's bin/
    env: dict[str, str]
    gpus: list[int]
    port: int
    other_ports: list[int]
    ready_path: str
    door: Door | None = None  # the router's

    @property
    def unit(self) -> str:
        return f"sglrig-{self.name}.service"

    @property
    def ready_url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}{self.ready_path}"


class Plan(Frozen):
    host: str
    file: str
    ssh: str
    card: Card
    profile: str
    evidence: str
    model: Model
    sglang: str
    runtime: str
    services: list[Service]  # the workers, then the router
    weights: list[str]  # folders on the host that the services must be able to read
    replaces: list[str]
    kernels: Kernels = "stock"
    onhost: str = ""  # the name of its bundle

    @property
    def workers(self) -> list[Service]:
        return self.services[:-1]

    @property
    def router(self) -> Service:
        return self.services[-1]

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.router.port}"
