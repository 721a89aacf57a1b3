"""Binds a service to a runtime's folder, the same way for `run` and for systemd."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from sglrig.agent.protocol import encode
from sglrig.plan import hub
from sglrig.plan.model import LOOPBACK, Router, Service, Worker
from sglrig.plan.secrets import is_secret
from sglrig.runtime.archives import router_archive

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The shell's own SGLang settings would make `run` differ from the plan, and from a deploy.
_NOT_INHERITED = ("SGLANG_", "SGL_", "PYTHON", "VIRTUAL_ENV", "NOTIFY_SOCKET")
_FOR_REMOTE_CODE = re.compile(r"HOME|USER|LANG|TMPDIR|LD_LIBRARY_PATH|XDG_CACHE_HOME")


def command(service: Service, runtime: Path, archive: Path) -> list[str]:
    """Returns the service's command. `archive` is the agent's, and the router's lies beside it."""
    if isinstance(service, Router):
        proxy = [str(archive.with_name(router_archive().name)), encode(service.proxy)]
        return [str(runtime / "bin/python"), *proxy, *service.argv]
    assert isinstance(service, Worker)
    program = ["python", "-m", "sglrig_stand_in"] if service.stand_in else ["sglang", "serve"]
    return [str(runtime / "bin" / program[0]), *program[1:], *hub.from_snapshots(service).argv[2:]]


def agent_command(runtime: Path, archive: Path, module: str, *arguments: str) -> list[str]:
    return [str(runtime / "bin/python"), str(archive), module, *arguments]


def environment(service: Service, runtime: Path, path: str = SYSTEM_PATH) -> dict[str, str]:
    # SGLang compiles kernels as it runs, with the runtime's ninja and the toolkit's nvcc.
    cuda = [f"{service.env['CUDA_HOME']}/bin"] if "CUDA_HOME" in service.env else []
    return {"PATH": ":".join([str(runtime / "bin"), *cuda, path]), **service.env}


def local_environment(service: Service, runtime: Path) -> dict[str, str]:
    """Returns a service's environment on this machine: the plan's, over the shell's."""
    inherited = {name: value for name, value in os.environ.items() if _inherits(service, name)}
    direct = ",".join(filter(None, [LOOPBACK, inherited.get("no_proxy") or inherited.get("NO_PROXY")]))
    inherited |= {"no_proxy": direct, "NO_PROXY": direct}
    own = environment(service, runtime, os.environ["PATH"])
    offline = {"HF_HUB_OFFLINE": "1"} if _runs_remote_code(service) else {}  # its code may name other code
    return compile_cache(service, Path.home()) | inherited | own | offline


def _inherits(service: Service, name: str) -> bool:
    """A worker gets none of the shell's secrets, and one that runs a checkpoint's code next to nothing."""
    if _runs_remote_code(service):
        return bool(_FOR_REMOTE_CODE.fullmatch(name))
    return not name.startswith(_NOT_INHERITED) and (service.role == "router" or not is_secret(name))


def _runs_remote_code(service: Service) -> bool:
    return isinstance(service, Worker) and service.runs_remote_code


def compile_cache(service: Service, home: Path) -> dict[str, str]:
    """Gives each base runtime a FlashInfer cache of its own.

    FlashInfer's compile commands hold its path, so in a shared cache each new base, and each rollback,
    would rebuild everything. The other compilers' caches are keyed by content, and stay shared.
    """
    if isinstance(service, Worker) and service.gpus:
        return {"FLASHINFER_WORKSPACE_BASE": f"{runtimes_caches(service.env, home)}/{service.base_runtime}"}
    return {}


def runtimes_caches(env: Mapping[str, str], home: Path) -> str:
    return f"{env.get('SGLANG_CACHE_DIR') or home / '.cache/sglang'}/runtimes"
