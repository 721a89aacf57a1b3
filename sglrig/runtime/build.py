"""Builds a runtime from the archive that this module runs in. Standard library only.

A base runtime is a venv with the packages of one lock. A patched runtime is a small venv on top of one, with
a patched copy of SGLang.
"""

import configparser
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import tomllib
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sglrig.agent.layout import COMPLETE
from sglrig.base.errors import Refused, SglrigError
from sglrig.runtime.patching import own
from sglrig.runtime.patching.series import load_series, versions
from sglrig.runtime.patching.tree import find_tree

LAYOUT_VERSION = 2  # part of each runtime's id: raise it when the same inputs would build another folder
PYTHONS = ">=3.11,<3.14"  # the locks hold for each of these
SCRIPTED_WEIGHTS = "scripted-weights"
TINY_V4_WEIGHTS = "tiny-v4-weights"
HERE = "file://${PROJECT_ROOT}/"  # in a lock, the folder that holds wheels/
_REPORT_SECONDS = 5


def kept_wheels(lock: str) -> list[str]:
    """Returns the paths of the wheels that travel with a lock."""
    return re.findall(re.escape(HERE) + r"(\S+)", lock)


def wheels_python(lock: str) -> str | None:
    """Returns the version of Python that the lock's own wheels need, if they need one."""
    wheels = {found[1]: found[0] for found in re.finditer(r"[^\s/]+-cp3(\d+)-cp3\d+-\S+\.whl", lock)}
    if len(wheels) > 1:
        raise Refused(f"{' and '.join(wheels.values())} are for different Pythons", "use builds for one")
    return f"3.{next(iter(wheels))}" if wheels else None


def build(inputs: Path, uv: str, folder: Path) -> None:
    """Builds a runtime in place, since a venv cannot be moved, and marks it complete as the last step."""
    if folder.exists():
        shutil.rmtree(folder)
    base = folder.with_name((inputs / "base").read_text()) if (inputs / "base").exists() else None
    if base:
        _patch(inputs, folder, _overlay(base, folder))
    else:
        _install(inputs, uv, folder)
    os.sync()  # a power cut must not leave the mark without the files
    if base:
        (folder / COMPLETE).symlink_to(Path("..", base.name, COMPLETE))  # it is whole only while its base is
    else:
        (folder / COMPLETE).touch()


def _install(inputs: Path, uv: str, folder: Path) -> None:
    python, lock = folder / "bin" / "python", inputs / "lock.txt"
    _run(
        uv, "venv", "--quiet", "--no-project", "--python", wheels_python(lock.read_text()) or PYTHONS, folder
    )
    # The services cannot write here, and without bytecode each start takes three times as long.
    print("Installing the locked packages, and compiling their bytecode", flush=True)
    with _reporting(folder):
        _run(
            uv, "pip", "sync", "--require-hashes", "--compile-bytecode", "--python", python, lock, home=inputs
        )
    shutil.copy(lock, folder)
    if (inputs / "simulation").exists():
        shutil.copytree(inputs / "simulation", find_tree(folder).root, dirs_exist_ok=True)
        _run(python, "-m", "sglrig_scripted.checkpoint", folder / SCRIPTED_WEIGHTS)
        _run(python, "-m", "sglrig_tiny_v4.checkpoint", folder / TINY_V4_WEIGHTS)


def _overlay(base: Path, folder: Path) -> Path:
    """Makes a venv with hard links to the base's SGLang, and the base's other packages on its path."""
    below = find_tree(base).root
    site = folder / below.relative_to(base)
    shutil.copytree(below / "sglang", site / "sglang", copy_function=os.link)
    (site / "sglrig-base.pth").write_text(f"import site; site.addsitedir({str(below)!a})\n")
    (folder / "bin").mkdir()
    # cuDNN and CUDA's pathfinder look for NVIDIA's libraries in the venv's own folder.
    for shared in (*base.glob("bin/*"), *base.glob("*-weights"), *below.glob("nvidia")):
        (folder / shared.relative_to(base)).symlink_to(shared)
    shutil.copy(base / "pyvenv.cfg", folder)
    (command := folder / "bin/sglang").unlink()
    command.write_text((base / "bin/sglang").read_text().replace(str(base), str(folder)))
    command.chmod(0o755)
    return site


@contextmanager
def _reporting(folder: Path) -> Iterator[None]:
    """Prints how far the install is. Without a terminal, uv is silent from its last download to its end."""
    done = threading.Event()

    def report() -> None:
        while not done.wait(_REPORT_SECONDS):
            if line := progress_in(folder):
                print(line, flush=True)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def progress_in(folder: Path) -> str:
    """Returns nothing while uv still downloads, and reports that itself."""
    kinds = Counter(name.rpartition(".")[2] for _, _, names in os.walk(folder) for name in names)
    if kinds["pyc"]:
        return f"Compiled {kinds['pyc']:,} of {kinds['py']:,} modules"
    return f"Installed {kinds.total():,} files" if kinds["RECORD"] else ""


def _patch(inputs: Path, folder: Path, site: Path) -> None:
    (version,) = versions(inputs / "patches")
    find_tree(site).apply(load_series(version, inputs / "patches"))
    for patch in sorted(inputs.glob("own/*")):
        changes = own.changes_of(patch.name, patch.read_bytes(), lambda name: own.read_file(site, name))
        own.write_changes(site, changes)
    if (inputs / "kernels").exists():
        install_kernels(inputs / "kernels", site)
    _protect_workers(inputs / "worker/sglrig_worker", site, folder / "bin/sglang")
    if (folder / SCRIPTED_WEIGHTS).exists():  # for the stand-in: importing SGLang's copy would load torch
        shutil.copytree(inputs / "patches/modules", site, dirs_exist_ok=True)
    _run(folder / "bin/python", "-m", "compileall", "-q", site / "sglang/srt", *site.glob("sglrig_*"))


def install_kernels(source: Path, site: Path) -> None:
    """Installs the kernels by hand, because building their wheel would fetch a backend that no lock pins."""
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    shutil.copytree(source / "sglrig_kernels", site / "sglrig_kernels")
    info = site / f"sglrig_kernels-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n"
    )
    entry_points = configparser.ConfigParser()
    entry_points.read_dict(project["entry-points"])
    with (info / "entry_points.txt").open("w") as file:
        entry_points.write(file)


def _protect_workers(source: Path, site: Path, command: Path) -> None:
    """Installs sglrig_worker, and has the `sglang` command load it before SGLang."""
    package = Path(shutil.copytree(source, site / source.name))
    _run("gcc", "-O2", "-shared", "-fPIC", "-o", package / "loopback.so", package / "loopback.c")
    before, sglang, after = command.read_text().partition("\nfrom sglang")
    if not sglang:
        raise Refused(f"{command} does not import SGLang as expected, so its ports cannot be protected")
    ours = '\nimport sglrig_worker\nsglrig_worker.install(__name__ == "__main__")'
    command.write_text(before + ours + sglang + after)


def _run(*argv: str | Path, home: Path | None = None) -> None:
    root = {"PROJECT_ROOT": str(home)} if home else {}
    subprocess.run(argv, check=True, env=os.environ | {"UV_SYSTEM_CERTS": "1"} | root)


def main() -> None:
    archive, uv, folder = sys.argv[0], sys.argv[1], Path(sys.argv[2])
    os.umask(0o022)  # the service user reads what root builds
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock, tempfile.TemporaryDirectory() as inputs:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / COMPLETE).exists():
            return
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(inputs)
        try:
            build(Path(inputs), uv, folder)
        except (SglrigError, subprocess.CalledProcessError) as error:
            sys.exit(str(error))
