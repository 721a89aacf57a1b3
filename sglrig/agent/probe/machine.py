"""The probe's questions about the system, its cards, ports, processes, units and files."""

import csv
import ctypes
import hashlib
import json
import os
import platform
import pwd
import re
import shutil
import subprocess
import sysconfig
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from sglrig.agent import layout, listeners
from sglrig.agent.canary.report import CanaryReport, last_report
from sglrig.agent.hooks.stages import COMPILERS
from sglrig.agent.probe.facts import Gpu, Gpus, Holder, Process, System, Unit
from sglrig.agent.protocol import remote
from sglrig.agent.router.rates import Rates
from sglrig.agent.stored import load
from sglrig.agent.system import NO_ANSWER, answers, fetch, read, shown, systemctl
from sglrig.agent.unit_files import installed_text

IDLE_MIB = 2048  # a desktop's share of a card; more than this means that something computes on it
UNIT_PROPERTIES = "LoadState,ActiveState,SubState,UnitFileState,InvocationID,NRestarts,Job,MainPID"
STARTED_BY = ("WantedBy", "RequiredBy", "BoundBy", "TriggeredBy")


@remote
def system() -> System:
    users = [user.pw_name for user in pwd.getpwall()]
    return System(
        f"{platform.system()} {platform.machine()}",
        bool(shutil.which("apt-get")),
        layout.USER in users,
        layout.ROUTER_USER in users,
    )


@remote
def missing_packages(needs: dict[str, str]) -> list[str]:
    return [package for package, need in needs.items() if not _present(*need.split(":"))]


def _present(kind: str, name: str) -> bool:
    if kind == "command":
        return bool(shutil.which(name) or shutil.which(name, path=layout.UNPACKED / "usr/bin"))
    if kind == "file":
        return Path(name).exists()
    if kind == "header":
        return Path(sysconfig.get_path("include"), name).exists()
    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True


@remote
def gpus() -> Gpus:
    try:
        found = _nvidia_smi("--query-gpu=index,uuid,name,memory.total,memory.used")
        apps = _nvidia_smi("--query-compute-apps=gpu_uuid,pid")
    except FileNotFoundError:
        return Gpus(error="nvidia-smi is not installed")
    except subprocess.SubprocessError as error:
        said = f"{getattr(error, 'stdout', '') or ''}{getattr(error, 'stderr', '') or ''}".strip()
        return Gpus(error=f"nvidia-smi failed: {said or error}")
    capabilities = _capabilities()
    cuda_users = sorted(_open_files().get("/dev/nvidia-uvm", ()))
    cards = []
    for index, uuid, name, total, used in found:
        listed = [int(row[1]) for row in apps if row[0] == uuid and row[1].isdigit()]
        # In a container nvidia-smi gives the hypervisor's process ids, or none.
        here = [pid for pid in listed if (pid in cuda_users if cuda_users else Path(f"/proc/{pid}").exists())]
        busy = listed or (used.isdigit() and int(used) > IDLE_MIB)
        memory = int(total) if total.isdigit() else None
        holders = _holders(here or cuda_users) if busy else []
        cards.append(Gpu(int(index), name, memory, capabilities.get(index), uuid, holders))
    return Gpus(cards)


def _capabilities() -> dict[str, int]:
    """Returns each card's compute capability, or nothing with a driver too old to say."""
    with suppress(subprocess.SubprocessError, ValueError):
        return {
            index: int(cap.replace(".", "")) for index, cap in _nvidia_smi("--query-gpu=index,compute_cap")
        }
    return {}


def _nvidia_smi(query: str) -> list[list[str]]:
    argv = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    lines = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=45).stdout.splitlines()
    return [row for row in csv.reader(lines, skipinitialspace=True) if len(row) == query.count(",") + 1]


@remote
def ports(wanted: list[int]) -> dict[int, list[Holder]]:
    sockets: dict[int, list[str]] = {}
    for port, name, _ in listeners.sockets():
        if port in wanted:
            sockets.setdefault(port, []).append(name)
    files = _open_files() if sockets else {}
    held = {port: {pid for name in names for pid in files.get(name, ())} for port, names in sockets.items()}
    return {
        port: [_by_its_socket(one, port) for one in _holders(sorted(pids))] for port, pids in held.items()
    }


def _by_its_socket(holder: Holder, port: int) -> Holder:
    """Names the socket unit for which systemd holds the port."""
    if (holder.pid, holder.command) != (1, "systemd"):
        return holder
    unit = re.search(rf":{port}\s+(\S+\.socket)", systemctl("list-sockets", "--full", "--no-legend"))
    return replace(holder, cgroup=unit[1]) if unit else holder


def _open_files() -> dict[str, set[int]]:
    files: dict[str, set[int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        for name in listeners.open_files(process.name):
            files.setdefault(name, set()).add(int(process.name))
    return files


def _holders(pids: list[int]) -> list[Holder]:
    """Describes the processes. An entry with no pid stands for a process that cannot be seen from here."""
    holders: list[Holder] = []
    for pid in pids:
        with suppress(OSError):
            # The last line is cgroup v2's, which systemd keeps whenever it exists.
            lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
            cgroup = [line for line in lines if line.startswith("0::") or ":name=systemd:" in line][-1:]
            command = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
            holders.append(Holder(pid, command, "".join(cgroup).split(":", 2)[-1]))
    return holders or [Holder()]


def _visible() -> list[Holder]:
    return [one for one in _holders([int(path.name) for path in Path("/proc").glob("[0-9]*")]) if one.pid]


@remote
def compiling(names: list[str]) -> list[str]:
    """Returns those of the units in which a compiler runs."""
    groups = [one.cgroup.split("/") for one in _visible() if one.command in COMPILERS]
    return [name for name in names if any(name in group for group in groups)]


@remote
def processes(pattern: str) -> list[Process]:
    """Returns the processes whose command line matches, with their environment."""
    found = []
    for holder in _visible():
        with suppress(OSError, KeyError):
            folder = Path(f"/proc/{holder.pid}")
            argv, environ = (
                (folder / name).read_bytes().decode(errors="replace").rstrip("\0").split("\0")
                for name in ("cmdline", "environ")
            )
            if holder.pid != os.getpid() and re.search(pattern, " ".join(argv)):
                env = dict(entry.split("=", 1) for entry in environ if "=" in entry)
                home = pwd.getpwuid(folder.stat().st_uid).pw_dir
                cwd = str((folder / "cwd").readlink())
                found.append(Process(holder, argv, env, cwd, home))
    return found


@remote
def unreadable(folders: list[str]) -> list[str]:
    return [fault for fault in map(_read_fault, folders) if fault]


def _read_fault(folder: str) -> str | None:
    try:
        entries = sorted(Path(folder).iterdir())
        for entry in (Path(folder, "config.json"), *entries):
            if not entry.name.startswith("."):
                os.close(os.open(entry, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return f"{error.filename}: {error.strerror}"
    return None


@remote
def units(names: list[str]) -> dict[str, Unit]:
    """Returns the named units, and each of sglrig's that is installed, with its text."""
    texts = {
        path.name: installed_text(path.name)
        for pattern in ("sglrig.target", "sglrig-*.service", "sglrig-*.timer", "sglrig-*.socket")
        for path in layout.UNITS.glob(pattern)
        if path.is_file() and path.read_bytes().startswith(layout.MARK.encode())
    }
    return {name: _unit(name, texts.get(name, "")) for name in sorted({*names, *texts})}


def _unit(name: str, text: str) -> Unit:
    has = shown(name, UNIT_PROPERTIES, *STARTED_BY)
    starters = {unit for key in STARTED_BY for unit in has.get(key, "").split()}
    links = [path for kind in ("wants", "requires") for path in layout.UNITS.glob(f"*.{kind}/{name}")]
    return Unit(
        load=has["LoadState"],
        active=has["ActiveState"],
        sub=has["SubState"],
        file_state=has.get("UnitFileState", ""),
        invocation=has.get("InvocationID", ""),
        restarts=int(has.get("NRestarts", 0)),
        job=has.get("Job", ""),
        text=text,
        links={str(path): str(path.readlink()) for path in links if path.is_symlink()},
        other_starters=sorted(starters - {path.parent.stem for path in links}),
        orphaned=bool(text) and is_orphaned(has.get("MainPID", "0")),
        started_from=read(layout.ROUTER_STARTED_FROM) if name == layout.ROUTER_UNIT else "",
    )


def is_orphaned(pid: str) -> bool:
    """Whether a process works in a runtime that was deleted. That holds after a rebuild at the same path."""
    folder = Path("/proc", pid, "cwd")
    with suppress(OSError):
        return folder.readlink().parent == layout.RUNTIMES and not (folder / layout.COMPLETE).exists()
    return False


@remote
def answering(urls: list[str]) -> list[str]:
    return list(filter(answers, urls))


@remote
def files(paths: list[str]) -> dict[str, str]:
    return {path: Path(path).read_text(encoding="utf-8") for path in paths if Path(path).exists()}


@remote
def matching(folder: str, pattern: str) -> dict[str, str]:
    return files([str(path) for path in Path(folder).glob(pattern)])


@remote
def kernel_reports(folders: list[str]) -> dict[str, list[str]]:
    return {folder: [path.read_text() for path in Path(folder).glob("kernels-*.json")] for folder in folders}


@remote
def unpatched(runtimes: list[str]) -> dict[str, list[str]]:
    """Returns, by runtime, the files that are not as the patches left them."""
    return {runtime: names for runtime in runtimes if (names := _unpatched(runtime))}


def _unpatched(runtime: str) -> list[str]:
    records = list(Path(runtime).glob("lib/*/site-packages/sglang/.sglrig/record.json"))
    if not records:
        return ["sglang/.sglrig/record.json"]
    site = records[0].parents[2]
    return [
        name
        for name, hashes in json.loads(records[0].read_bytes())["files"].items()
        if not (site / name).exists()
        or hashlib.sha256((site / name).read_bytes()).hexdigest() != hashes["after"]
    ]


@remote
def canary() -> CanaryReport | None:
    report = last_report()
    return report and replace(report, age=time.time() - report.time)


@remote
def existing(paths: list[str]) -> list[str]:
    return [path for path in paths if Path(path).exists()]


@remote
def key_usage(url: str) -> dict[str, dict[str, Any]]:
    """Returns each key's counts: the proxy's, or else those that it last saved."""
    with suppress(*NO_ANSWER):
        return dict(fetch(url))

    def counts(saved: dict[str, Any]) -> dict[str, dict[str, Any]]:
        last_used = saved.get("last_used", {})
        return {name: own | {"last_used": last_used.get(name)} for name, own in saved["keys"].items()}

    return load(layout.USAGE, layout.USAGE.read_bytes(), counts) if layout.USAGE.exists() else {}


@remote
def recent_rates(url: str) -> list[Rates]:
    with suppress(*NO_ANSWER):  # a stored release's proxy has no such route
        return [Rates(**one) for one in fetch(url)]
    return []


@remote
def proxy_faults(url: str) -> list[str] | None:
    """Returns what the proxy cannot write, or None if it does not answer."""
    try:
        return str(fetch(url)).splitlines()
    except HTTPError:  # a stored release's has no such route
        return []
    except NO_ANSWER:
        return None
