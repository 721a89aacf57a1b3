"""Lock files for the runtimes. `python -m sglrig.upgrade.locks [--upgrade]` rewrites the shipped ones."""

import re
import sys
import tempfile
from pathlib import Path

from sglrig.paths import LOCKS
from sglrig.upgrade.packages import PLATFORM, uv
from sglrig.upgrade.store import nearest

DEVICES = ("cpu", "cuda")
# sglang-kernel needs libcuda to import, so the CPU runtime has a shim from simulation/ in its place.
# Some releases of cuda-tile are not on PyPI: their installer fetches them from NVIDIA's own index.
_GPU_ONLY = ("sglang-kernel", "cuda-tile")


def locked_versions() -> list[str]:
    return [path.name for path in LOCKS.iterdir() if path.is_dir()]


def files_for(version: str) -> dict[str, str]:
    """Returns the shipped locks, or new ones."""
    if version in locked_versions():
        return {path.name: path.read_text() for path in (LOCKS / version).iterdir()}
    return {name: text for device in DEVICES for name, text in lock(version, device).items()}


def lock(version: str, device: str, *flags: str) -> dict[str, str]:
    """Returns the input and the lock, by file name. The nearest release's pins stay wherever they can."""
    model = LOCKS / nearest(version, locked_versions()) / device
    wanted = re.sub(r"(?m)^sglang==.*", f"sglang=={version}", model.with_suffix(".in").read_text())
    omitted = [f"--no-emit-package={name}" for name in _GPU_ONLY if device == "cpu"]
    return _compile(model, wanted, f"SGLang {version}", *omitted, *flags)


def lock_router(*flags: str) -> dict[str, str]:
    return _compile(LOCKS / "router", (LOCKS / "router.in").read_text(), "the router", *flags)


def _compile(model: Path, wanted: str, title: str, *flags: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "lock.txt")
        output.write_text(model.with_suffix(".txt").read_text())
        uv(
            *("pip", "compile", "--no-header", "--no-annotate", "--generate-hashes", "--python-version=3.11"),
            *(*PLATFORM, *flags, "-", "--output-file", str(output)),
            failure=f"cannot resolve the dependencies of {title}",
            stdin=wanted,
        )
        return {f"{model.name}.in": wanted, f"{model.name}.txt": output.read_text()}


def write(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    write(LOCKS, lock_router(*sys.argv[1:]))
    for shipped in locked_versions():
        for kind in DEVICES:
            write(LOCKS / shipped, lock(shipped, kind, *sys.argv[1:]))
