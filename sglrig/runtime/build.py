"""Builds a runtime from the bundle that this module runs in. Standard library only."""

import configparser
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from sglrig.agent.layout import COMPLETE
from sglrig.errors import SglrigError
from sglrig.patching.series import load_series
from sglrig.patching.tree import find_tree

LAYOUT_VERSION = 1  # part of each runtime's id: raise it when the same inputs would build another folder
PYTHONS = ">=3.11,<3.14"  # the locks hold for each of these
SCRIPTED_WEIGHTS = "scripted-weights"


def build(inputs: Path, uv: str, folder: Path) -> None:
    """Builds a runtime.

    A venv cannot be moved, so it is built in place, and marked complete as the last step.
    """
    if folder.exists():
        shutil.rmtree(folder)
    python = folder / "bin" / "python"
    _run(uv, "venv", "--quiet", "--no-project", "--python", PYTHONS, folder)
    # The services cannot write here, and without bytecode each start takes three times as long.
    print("Installing the locked packages, and compiling their bytecode", flush=True)
    _run(uv, "pip", "sync", "--require-hashes", "--compile-bytecode", "--python", python, inputs / "lock.txt")
    if (inputs / "patches").exists():  # the router's runtime has no SGLang
        _patch(inputs, folder)
    os.sync()  # a power cut must not leave the mark without the files
    (folder / COMPLETE).touch()


def _patch(inputs: Path, folder: Path) -> None:
    print("Applying the patch series", flush=True)
    python, tree = folder / "bin" / "python", find_tree(folder)
    tree.apply(load_series(tree.version, inputs / "patches"))
    _install_kernels(inputs / "kernels", tree.root)
    if (inputs / "runtime").exists():
        shutil.copytree(inputs / "runtime", tree.root, dirs_exist_ok=True)
        # The stand-in needs these too, and importing SGLang's copy would load torch.
        shutil.copytree(inputs / "patches/modules", tree.root, dirs_exist_ok=True)
        _run(python, "-m", "sglrig_scripted.checkpoint", folder / SCRIPTED_WEIGHTS)
    _run(python, "-m", "compileall", "-q", tree.root / "sglang" / "srt", tree.root / "sglrig_kernels")


def _install_kernels(source: Path, site: Path) -> None:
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


def _run(*argv: str | Path) -> None:
    subprocess.run(argv, check=True, env=os.environ | {"UV_SYSTEM_CERTS": "1"})


def main() -> None:
    bundle, uv, folder = sys.argv[0], sys.argv[1], Path(sys.argv[2])
    os.umask(0o022)  # the service user reads what root builds
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock, tempfile.TemporaryDirectory() as inputs:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / COMPLETE).exists():
            return
        with zipfile.ZipFile(bundle) as archive:
            archive.extractall(inputs)
        try:
            build(Path(inputs), uv, folder)
        except (SglrigError, subprocess.CalledProcessError) as error:
            sys.exit(str(error))
