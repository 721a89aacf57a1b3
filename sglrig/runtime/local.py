"""Runtimes on this machine, for `sglrig run`."""

import tempfile
from pathlib import Path

from uv import find_uv_bin

from sglrig.agent.layout import COMPLETE
from sglrig.base.paths import cache_dir
from sglrig.base.processes import run_step
from sglrig.runtime.recipe import Recipe, build_command


def local_runtime(recipe: Recipe) -> Path:
    """Returns the runtime's folder, built first if need be."""
    folder = cache_dir() / "runtimes" / recipe.id
    if not (folder / COMPLETE).exists():
        with tempfile.TemporaryDirectory() as scratch:
            argv = build_command(Path(find_uv_bin()), recipe.pack(Path(scratch, "runtime.pyz")), folder)
            run_step(f"Build {recipe.title}", argv, cache_dir() / "logs" / "build.log")
    return folder
