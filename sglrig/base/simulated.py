"""The one place where the product knows of simulation/: the sandbox, the stand-in and made-up weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sglrig.base.paths import ASSETS

if TYPE_CHECKING:
    from sglrig.plan import Plan, Service
    from sglrig.plan.files import Sources
    from sglrig_sandbox.machine import Sandbox

STAND_IN = "a stand-in, and not SGLang"
CPU_PACKAGES = ASSETS / "simulation/cpu"
_TINY_V4 = ASSETS / "simulation/sglrig_tiny_v4"
_TWINS = "SGLRIG_TWINS"


def sandbox() -> "Sandbox":
    from sglrig_sandbox.machine import Sandbox

    return Sandbox()


def ssh_options(ssh: str, boot: bool) -> list[str]:
    """Returns the options that lead ssh to a sandbox, and none for any other target."""
    from sglrig_sandbox.machine import sandbox_at

    machine = sandbox_at(ssh)
    if machine and boot:
        machine.up()
    return machine.ssh_options() if machine else []


def cpu_runtime_files() -> dict[str, Path]:
    """Returns what a CPU runtime holds beside SGLang, by its name in the recipe."""
    files = [*CPU_PACKAGES.rglob("*.py"), *CPU_PACKAGES.glob("*.dist-info/*")]
    named = {path.relative_to(CPU_PACKAGES): path for path in files}
    named |= {path.relative_to(_TINY_V4.parent): path for path in _TINY_V4.glob("*.py")}
    return {f"runtime/{name}": path for name, path in named.items()}


def tiny_v4_packages() -> list[Path]:
    """Returns what `python -m sglrig_tiny_v4` needs beside a runtime for a card."""
    return [_TINY_V4, CPU_PACKAGES / "sglrig_scripted"]


def argv(service: "Service") -> list[str]:
    """Returns the service's command line, with the stand-in in SGLang's place if the host file asks."""
    return ["python", "-m", "sglrig_stand_in", *service.argv[2:]] if service.stand_in else service.argv


def runs_sglang(plan: "Plan") -> bool:
    return not plan.stand_in


def disclaimer(plan: "Plan") -> str:
    """Says what is not real in a plan's services. It is empty if all of it is."""
    if plan.stand_in:
        return f"Each worker is {STAND_IN}. The router is real."
    if any(_TWINS in worker.env for worker in plan.workers):
        return "The weights are random, and twins stand in for SGLang's CUDA modules. All else is real."
    scripted = "Only the weights are scripted. SGLang, its patches, any KV transfer and the router are real."
    return scripted * plan.model.scripted


def source_note(server_version: str | None) -> str:
    return f", from {STAND_IN}" if server_version == "stand-in" else ""


def host_problems(sources: "Sources") -> Iterator[tuple[str, str]]:
    """Refuses a simulation out of its place.

    The stand-in passes every check, so it must never answer in a real model's name.
    """
    if sources.host.stand_in and not sources.profile.scripted:
        yield f"stand_in is set, and the profile {sources.profile_name} is a real model's", "remove stand_in"
    if sources.host.stand_in and sources.host.kernels in ("cuda", "triton"):
        yield f"stand_in is set, and only SGLang can load kernels: {sources.host.kernels}", "remove either"
    if _TWINS in sources.profile.env and sources.card.sm:
        yield (
            f"card is {sources.card.name}, and the profile {sources.profile_name} runs on the CPU only",
            "use card: cpu. `gpu-test` runs this model on a host's card",
        )
    elif _TWINS in sources.profile.env and sources.host.kernels == "cuda":
        yield "kernels is cuda, and the host has no card", "use auto, triton or stock"
