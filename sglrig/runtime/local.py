"""Runtimes on this machine."""

import tempfile
from pathlib import Path

from uv import find_uv_bin

from sglrig.agent.layout import COMPLETE
from sglrig.agent.probe.machine import missing_packages
from sglrig.base.apt import install_packages
from sglrig.base.paths import cache_dir
from sglrig.base.processes import run_step
from sglrig.runtime.recipe import Recipe, build_command
from sglrig.runtime.system import system_needs


def local_runtime(recipe: Recipe) -> Path:
    """Returns the runtime's folder, built first if need be."""
    if recipe.base:
        install_packages(missing_packages(system_needs("cpu")))
    folder = cache_dir().absolute() / "runtimes" / recipe.id
    if not (folder / COMPLETE).exists():
        if recipe.base:
            local_runtime(recipe.base)
        with tempfile.TemporaryDirectory() as scratch:
            argv = build_command(Path(find_uv_bin()), recipe.pack(Path(scratch, "runtime.pyz")), folder)
            run_step(f"Build {recipe.title}", argv, cache_dir() / "logs" / "build.log")
    return folder
