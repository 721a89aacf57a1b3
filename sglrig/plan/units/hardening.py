"""The systemd sandbox that each service runs in, and commands that run as a worker inside it."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from posixpath import normpath

from sglrig.agent import layout
from sglrig.agent.unit_files import as_environment_file
from sglrig.plan import hub
from sglrig.plan.model import Service, Stack, Worker
from sglrig.plan.units import launch

# CUDA needs the real /dev, and memory that is both writable and executable.
# ProtectClock would hide the cards.
DIRECTIVES = (
    "NoNewPrivileges=yes",
    "CapabilityBoundingSet=",
    "PrivateTmp=yes",
    "ProtectSystem=full",
    "ProtectHome=read-only",
    "ProtectControlGroups=yes",
    "ProtectKernelModules=yes",
    "ProtectKernelTunables=yes",
    "LockPersonality=yes",
    "RestrictRealtime=yes",
    "RestrictSUIDSGID=yes",
    "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_IB",
)
NO_SECRETS = f"InaccessiblePaths=-{layout.SECRETS}"
HOMES, PRIVATE_TMP = ("/root", "/home"), ("/tmp", "/var/tmp")
CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_MODULES_CACHE",
    "SGLANG_CACHE_DIR",
    "SGLANG_JIT_CACHE_DIR",
    "SGLANG_DG_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "TRITON_CACHE_DIR",
    "TILELANG_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TVM_FFI_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "SGLRIG_KERNELS_HOME",
    "TMPDIR",
)


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(normpath(path)).is_relative_to(folder) for folder in folders)


def inputs(stack: Stack, worker: Worker) -> list[str]:
    """Returns the folders and files on the host that a worker's flags tell it to read."""
    template = worker.flag("chat-template") or ""
    named = [path for path in stack.model_of(worker).weights if path in worker.flags.values()]
    return [*named, template] if template.startswith("/") else named


def mounted_inputs(stack: Stack, worker: Worker) -> dict[str, str]:
    """Returns where a worker finds those of its inputs that lie in someone's home, which it may not enter."""
    return {path: mounted(path) for path in inputs(stack, worker) if is_under(path, HOMES)}


def mounted(path: str) -> str:
    return f"{layout.MOUNTS}{normpath(path)}"


def mounts(stack: Stack, worker: Worker) -> list[tuple[str, str]]:
    """Returns the read-only bind mounts of a worker's unit: each source, and where it appears."""
    # A snapshot's files are links into the rest of its cache. The hub's token lies outside that.
    sources = [normpath(path).partition("/models--")[0] for path in mounted_inputs(stack, worker)]
    sources += stack.hub_caches if stack.model_of(worker).downloads else []
    return [(source, mounted(source)) for source in sorted(set(sources))]


def paths_in_use(stack: Stack, worker: Worker) -> list[str]:
    """Returns the paths whose file systems must be mounted before a worker starts."""
    named = [worker.env.get(name, "") for name in (*CACHE_VARIABLES, "CUDA_HOME")]
    paths = [*inputs(stack, worker), *(source for source, _ in mounts(stack, worker)), *named]
    return sorted({normpath(path) for path in (*paths, str(layout.HUB_CACHE)) if path.startswith("/")})


def unit_environment(service: Service) -> dict[str, str]:
    # The deploy has downloaded the weights. A restart must neither need the hub nor pick up a new revision.
    defaults = {"HF_HUB_OFFLINE": "1"} | launch.compile_cache(service, layout.HOME)
    return defaults | launch.environment(service, layout.RUNTIMES / service.runtime)


def public_environment(service: Service) -> dict[str, str]:
    """Returns the variables that may stand in a command, which every user can read."""
    variables = unit_environment(service)
    return {name: value for name, value in variables.items() if name not in service.private_env}


def private_environment(service: Service, without: Container[str] = ()) -> str:
    """Returns the text of the EnvironmentFile that has the others."""
    return as_environment_file(
        {name: service.env[name] for name in service.private_env if name not in without}
    )


def in_its_unit(stack: Stack, worker: Worker) -> Worker:
    """Returns the worker with the paths that it sees in its unit."""
    return hub.from_snapshots(worker).reading(mounted_inputs(stack, worker))


def properties(stack: Stack, worker: Worker) -> list[str]:
    """Returns a worker's sandbox, as systemd-run takes it."""
    binds = bind_directives(mounts(stack, worker), _quoted)
    return [*DIRECTIVES, NO_SECRETS, *binds, f"WorkingDirectory=-{layout.RUNTIMES / worker.runtime}"]


def bind_directives(mounts: Iterable[tuple[str, str]], quote: Callable[[str], str]) -> list[str]:
    """Mounts each source that exists. A unit's file and systemd-run each have their own quoting."""
    return [f"BindReadOnlyPaths={quote(f'-{source}')}:{quote(at)}" for source, at in mounts]


def _quoted(path: str) -> str:
    return '"{}"'.format(path.replace("\\", "\\\\").replace('"', '\\"'))


def systemd_run(
    words: Sequence[str], user: str, env: Mapping[str, str], properties: Sequence[str], *options: str
) -> list[str]:
    """Returns the command that runs `words` as a transient unit, and waits for it."""
    argv = ["systemd-run", "--quiet", "--wait", "--collect", f"--uid={user}", *options]
    argv += [f"--property={one}" for one in properties]
    argv += [f"--setenv={name}={value}" for name, value in env.items()]
    return [*argv, *(word.replace("$", "$$") for word in words)]  # systemd would expand variables


def as_worker(
    stack: Stack, worker: Worker, words: Sequence[str], seconds: int, private: str, user: str = layout.USER
) -> list[str]:
    """Returns the command that runs `words` as that worker's unit would, on the caller's stdin and stdout.

    `private` is the file on the host that holds its private variables.
    """
    env = public_environment(worker)
    limits = [f"RuntimeMaxSec={seconds}", f"EnvironmentFile=-{private}"]
    return systemd_run(words, user, env, [*properties(stack, worker), *limits], "--pipe")
