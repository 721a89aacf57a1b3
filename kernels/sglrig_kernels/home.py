"""Where built libraries and dispatch tables are kept, and what makes one out of date."""

import hashlib
import json
import os
from functools import cache
from pathlib import Path

_KERNEL_SOURCES = (
    "layout.py",
    "splits.py",
    "variants.py",
    "triton_*.py",
    "cuda/*.py",
    "cuda/*.h",
    "cuda/*.cu",
)


def home() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SGLRIG_KERNELS_HOME") or caches / "sglrig-kernels")


@cache
def source_hash() -> str:
    files = sorted(path for pattern in _KERNEL_SOURCES for path in Path(__file__).parent.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def write_json(path: Path, content: object) -> None:
    """Replaces the file in one step, since other processes read it, and the power may fail."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".{path.name}.{os.getpid()}")
    with new.open("w") as file:
        json.dump(content, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)
