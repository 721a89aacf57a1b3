"""The probe's questions about resources and weights."""

import hashlib
import json
import re
import resource
import shutil
import socket
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

from sglrig.agent.probe.facts import Cached, Cuda, Disk, Resources
from sglrig.agent.protocol import remote
from sglrig.agent.system import read

CAP_NET_ADMIN = 12
_MODEL_FILES = ("*.safetensors", "config.json", "tokenizer.json", "chat_template.jinja")
_SAMPLED_BYTES = 2**16
LONGEST_HEADER = 100_000_000  # safetensors' own limit


@remote
def capacity(paths: list[str], addresses: list[str]) -> Resources:
    nearest = {path: next(one for one in (Path(path), *Path(path).parents) if one.exists()) for path in paths}
    limits = [int(re.findall(r"MemTotal:\s+(\d+)", read("/proc/meminfo"))[0]) * 1024]
    limits += map(int, re.findall(r"^\d+$", read("/sys/fs/cgroup/memory.max").strip()))
    return Resources(
        glibc="".join(re.findall(r"[\d.]+", _said("getconf", "GNU_LIBC_VERSION"))),
        memory_bytes=min(limits),
        shm_bytes=shutil.disk_usage("/dev/shm").total if Path("/dev/shm").exists() else 0,
        memlock_bytes=_memlock(),
        disks={path: Disk(one.stat().st_dev, shutil.disk_usage(one).free) for path, one in nearest.items()},
        foreign_addresses=[address for address in addresses if not _is_own(address)],
        can_filter=_can_filter(),
    )


def _memlock() -> int | None:
    """Returns the limit on locked memory, or None if it can be lifted. It changes only the probe's own."""
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    except ValueError:
        return resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return None


def _is_own(address: str) -> bool:
    with suppress(OSError), socket.socket() as trial:
        trial.bind((address, 0))
        return True
    return False


def _can_filter() -> bool:
    if shutil.which("nft"):
        return subprocess.run(["nft", "list", "tables"], capture_output=True).returncode == 0
    return bool(int(re.findall(r"CapEff:\s+(\w+)", read("/proc/self/status"))[0], 16) >> CAP_NET_ADMIN & 1)


@remote
def cuda(home: str, cards: list[int], root: str = "/") -> Cuda:
    query = _said("nvidia-smi", "--query-gpu=index,pci.bus_id,driver_version", "--format=csv,noheader")
    rows = [row for row in re.findall(r"^(\d+), (.+), (.+)$", query, re.M) if int(row[0]) in cards]
    # nvidia-smi prints a domain of eight digits, and sysfs has four.
    devices = {int(index): Path(root, "sys/bus/pci/devices", bus[-12:].lower()) for index, bus, _ in rows}
    nodes = [name for name in ("nvidiactl", "nvidia-uvm") if not Path(root, "dev", name).exists()]
    above = {part for device in devices.values() for part in device.resolve().parent.parts if "." in part}
    return Cuda(
        driver=next((driver for _, _, driver in rows if driver[0].isdigit()), None),  # not [N/A]
        nvcc=next(iter(re.findall(r"release (\d+\.\d+)", _said(f"{home}/bin/nvcc", "--version"))), None),
        in_container=Path(root, "run/systemd/container").exists(),
        missing_nodes=[f"/dev/{name}" for name in nodes],
        translated=[
            n for n, device in devices.items() if read(device / "iommu_group/type").startswith("DMA")
        ],
        acs_bridges=[
            port
            for port in sorted(above)
            if re.search(r"ACSCtl:.*SrcValid\+", _said("lspci", "-vvv", "-s", port))
        ],
        uses_hmm=read(Path(root, "sys/module/nvidia_uvm/parameters/uvm_disable_hmm")).strip() in ("N", "0"),
        no_peer_access=[
            (int(row), column)
            for row, cells in re.findall(
                r"^\s*GPU(\d+)\s+((?!GPU)\S.*)$", _said("nvidia-smi", "topo", "-p2p", "r"), re.M
            )
            for column, cell in enumerate(cells.split())
            if cell not in ("X", "OK") and int(row) < column
        ],
    )


@remote
def broken_shards(folders: list[str]) -> dict[str, list[str]]:
    return {folder: _shard_faults(Path(folder)) for folder in folders}


@remote
def fingerprints(folders: list[str]) -> dict[str, str]:
    """Returns a digest of each folder of weights. Of a shard it takes only the size and both ends."""
    found = {}
    for folder in folders:
        digest = hashlib.sha256()
        with suppress(OSError):  # other checks name a folder that cannot be read
            for path in sorted(one for pattern in _MODEL_FILES for one in Path(folder).glob(pattern)):
                with path.open("rb") as file:
                    size, start = path.stat().st_size, file.read(_SAMPLED_BYTES)
                    file.seek(max(0, size - _SAMPLED_BYTES))
                    digest.update(f"{path.name} {size} ".encode() + start + file.read())
            found[folder] = digest.hexdigest()
    return found


def _shard_faults(folder: Path) -> list[str]:
    """Names each missing or short shard.

    The index names the shards, and each shard's header says how long it is.
    """
    index = folder / "model.safetensors.index.json"
    try:
        listed = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else []
        shards = {folder / name for name in listed} | set(folder.glob("*.safetensors"))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return [f"{index}: cannot be read as an index"]
    return [
        f"{shard}: {fault}" for shard, fault in ((one, _shard_fault(one)) for one in sorted(shards)) if fault
    ]


def _shard_fault(shard: Path) -> str | None:
    if not shard.is_file():
        return "is missing"
    size = shard.stat().st_size
    try:
        with shard.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            tensors = json.loads(file.read(min(length, LONGEST_HEADER)))
        tensors.pop("__metadata__", None)
        whole = 8 + length + max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, struct.error):
        return f"has no safetensors header in its {size:,} bytes" + (
            " (a Git LFS pointer?)" if size < 200 else ""
        )
    return f"has {size:,} of {whole:,} bytes" if size < whole else None


@remote
def downloaded(cache: str, revisions: dict[str, str], others: list[str], mounts: str) -> dict[str, Cached]:
    """Says how much of each model the caches hold.

    `others` are caches that a worker sees under `mounts`, and that its own cache may link to.
    """
    found = {}
    for reference, revision in revisions.items():
        model = reference.partition("@")[0]
        snapshot = _snapshot(cache, model, revision)
        folder, linked = snapshot.parents[1], snapshot.is_symlink()
        files = Path(str(snapshot.readlink())[len(mounts) :]) if linked else snapshot
        complete = (folder / f".sglrig-complete-{snapshot.name}").exists()
        if linked and not (str(files.parents[2]) in others and _is_whole(files)):
            complete = False
        candidates = [_snapshot(one, model, revision) for one in others]
        if complete:
            candidates = [files] if linked else []
        whole = [one for one in candidates if _is_whole(one)]
        elsewhere = next((str(one) for one in whole if complete or _is_public(one)), "")
        found[reference] = Cached(
            complete=complete,
            bytes=sum(blob.stat().st_size for blob in folder.glob("blobs/*") if blob.exists()),
            faults=_shard_faults(files) if complete else [],
            snapshot=str(snapshot),
            commit=snapshot.name if complete else Path(elsewhere).name,
            elsewhere=elsewhere,
            private=next((str(one) for one in whole if not _is_public(one)), ""),
        )
    return found


def _snapshot(cache: str, model: str, revision: str) -> Path:
    folder = Path(cache, f"models--{model.replace('/', '--')}")
    return folder / "snapshots" / (read(folder / "refs" / revision).strip() or revision).replace("/", "-")


def _is_whole(snapshot: Path) -> bool:
    """Whether it has a config, a tokenizer and every shard. The first of several needs the index."""
    shards = [shard.name for shard in snapshot.glob("*.safetensors")]
    indexed = shards == ["model.safetensors"] or (snapshot / "model.safetensors.index.json").exists()
    tokenizer = any(
        (snapshot / name).exists() for name in ("tokenizer.json", "tokenizer.model", "vocab.json")
    )
    return indexed and tokenizer and (snapshot / "config.json").exists() and not _shard_faults(snapshot)


def _is_public(snapshot: Path) -> bool:
    """Whether any user can read it, from its cache's own folder down."""
    folders = [snapshot, *list(snapshot.parents)[:3]]
    files = [path for path in snapshot.iterdir() if path.is_file()]
    folders += [path.resolve().parent for path in files]
    return all(path.stat().st_mode & 0o005 == 0o005 for path in folders) and all(
        path.stat().st_mode & 0o004 for path in files
    )


def _said(*argv: str) -> str:
    """Returns a program's output, which is empty if it is missing or fails."""
    try:
        return subprocess.run(argv, capture_output=True, errors="replace", check=True, timeout=45).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
