"""Binds a service to a runtime's folder, the same way for `run` and for systemd."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.protocol import encode
from sglrig.agent.router import ProxySettings
from sglrig.base import simulated
from sglrig.plan import Service, hub
from sglrig.plan.model import LOOPBACK
from sglrig.plan.secrets import is_secret
from sglrig.plan.services import DRAIN_SECONDS
from sglrig.runtime.archives import router_archive

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The shell's own SGLang settings would make `run` differ from the plan, and from a deploy.
_NOT_INHERITED = ("SGLANG_", "SGL_", "PYTHON", "VIRTUAL_ENV")
_FOR_REMOTE_CODE = re.compile(r"HOME|USER|LANG|TMPDIR|LD_LIBRARY_PATH|XDG_CACHE_HOME")


def command(service: Service, runtime: Path, archive: Path) -> list[str]:
    """Returns the service's command. `archive` is the agent's, and the router's lies beside it."""
    program, *words = simulated.argv(service.model_copy(update={"argv": hub.pinned_argv(service)}))
    own = [str(runtime / "bin" / program), *words]
    if not (proxy := service.proxy):
        return own
    settings = ProxySettings(
        proxy.addresses,
        proxy.port,
        proxy.upstream,
        key_file=str(layout.API_KEY) * proxy.needs_key,
        model=proxy.model,
        named_keys=str(layout.NAMED_KEYS),
        usage_port=proxy.usage_port or 0,
        tls=[proxy.tls.cert, proxy.tls.key] if proxy.tls else [],
        envelope=proxy.envelope,
        drain_seconds=DRAIN_SECONDS,
        models=proxy.models,
        workers=proxy.workers,
        registers=proxy.registers,
        origins=proxy.origins,
        media_hosts=proxy.media_hosts,
        share_cache=proxy.share_cache,
        stores=proxy.stores,
    )
    return [
        str(runtime / "bin/python"),
        str(archive.with_name(router_archive().name)),
        encode(settings),
        *own,
    ]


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
    offline = {"HF_HUB_OFFLINE": "1"} if service.runs_remote_code else {}  # its code may name other code
    return compile_cache(service, runtime, Path.home()) | inherited | own | offline


def _inherits(service: Service, name: str) -> bool:
    """A worker gets none of the shell's secrets, and one that runs a checkpoint's code next to nothing."""
    if service.runs_remote_code:
        return bool(_FOR_REMOTE_CODE.fullmatch(name))
    return not name.startswith(_NOT_INHERITED) and (service.role == "router" or not is_secret(name))


def compile_cache(service: Service, runtime: Path, home: Path) -> dict[str, str]:
    """Gives each runtime a FlashInfer cache of its own.

    FlashInfer's compile commands hold the runtime's path, so in a shared cache each new runtime, and each
    rollback, would rebuild everything. The other compilers' caches are keyed by content, and stay shared.
    """
    own = f"{runtimes_caches(service.env, home)}/{runtime.name}"
    return {"FLASHINFER_WORKSPACE_BASE": own} if service.gpus else {}


def runtimes_caches(env: Mapping[str, str], home: Path) -> str:
    return f"{env.get('SGLANG_CACHE_DIR') or home / '.cache/sglang'}/runtimes"


def with_paths(argv: Sequence[str], paths: Mapping[str, str]) -> list[str]:
    """Returns the same command, reading its files from other places. The name that it serves stays."""
    flags = ["", *argv[:-1]]
    return [
        word if flag == "--served-model-name" else paths.get(word, word)
        for flag, word in zip(flags, argv, strict=True)
    ]
