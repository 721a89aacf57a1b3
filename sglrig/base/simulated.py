"""Where the simulations' packages are. The product only copies them, and imports none."""

from pathlib import Path

from sglrig.base.paths import ASSETS

CPU_PACKAGES = ASSETS / "simulation/cpu"
_TINY_V4 = ASSETS / "simulation/sglrig_tiny_v4"
TINY_V4_PACKAGES = [_TINY_V4, CPU_PACKAGES / "sglrig_scripted"]  # what it needs beside a runtime for a card


def cpu_runtime_files() -> dict[Path, Path]:
    """Returns what a CPU runtime holds beside SGLang, by its place among the packages."""
    files = [*CPU_PACKAGES.rglob("*.py"), *CPU_PACKAGES.glob("*.dist-info/*")]
    named = {path.relative_to(CPU_PACKAGES): path for path in files}
    return named | {path.relative_to(_TINY_V4.parent): path for path in _TINY_V4.glob("*.py")}
