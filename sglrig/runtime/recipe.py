"""What goes into a runtime, packed with its builder as one file that any host can run."""

import hashlib
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from sglrig.base import simulated
from sglrig.base.paths import ASSETS, LOCKS, OVERRIDES, own_series_dir
from sglrig.runtime.build import LAYOUT_VERSION, PYTHONS
from sglrig.runtime.custom import Custom
from sglrig.runtime.patching.own import read_patch
from sglrig.runtime.patching.series import Series, find_series, load_series, versions

_PACKAGE = Path(__file__).parents[1]
_BUILDER = (
    "agent/__init__.py",
    "agent/layout.py",
    "base/__init__.py",
    "base/errors.py",
    "base/paths.py",
    "runtime/patching/*.py",
    "runtime/__init__.py",
    "runtime/build.py",
)
_TITLE = "the patched runtime (10 GB, once)"
_MAIN = "from sglrig.runtime.build import main\nmain()\n"


@dataclass(frozen=True)
class Recipe:
    id: str
    title: str
    inputs: dict[str, bytes]
    wheels: dict[str, Path] = field(default_factory=dict)  # too large to hold in memory

    def pack(self, path: Path) -> Path:
        """Writes the archive: `python BUNDLE UV FOLDER` builds the runtime in FOLDER."""
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("__main__.py", _MAIN)
            archive.writestr("sglrig/__init__.py", "")
            for pattern in _BUILDER:
                for module in _PACKAGE.glob(pattern):
                    archive.write(module, module.relative_to(_PACKAGE.parent))
            for name, content in self.inputs.items():
                archive.writestr(name, content)
            for name, wheel in self.wheels.items():
                archive.write(wheel, name, zipfile.ZIP_STORED)
        return path


def lock_file(sglang: str, device: str) -> Path | None:
    """Returns the lock that is shipped, or else the one that an upgrade wrote on this machine."""
    paths = (root / sglang / f"{device}.txt" for root in (LOCKS, own_series_dir()))
    return next((path for path in paths if path.exists()), None)


def is_plain(sglang: str, device: str, custom: Custom | None) -> bool:
    """Whether `recipe_for` has all that the runtime needs, with nothing to fetch or resolve first."""
    return custom is None and lock_file(sglang, device) is not None


def recipe_for(sglang: str, device: str) -> Recipe:
    inputs = _with_series(find_series(sglang) or load_series(sglang), device)
    inputs["lock.txt"] = (lock_file(sglang, device) or LOCKS / sglang / f"{device}.txt").read_bytes()
    return Recipe(f"{sglang}-{device}-{_digest(inputs)}", _TITLE, inputs)


def runtime_id(sglang: str, device: str, custom: Custom | None) -> str:
    """Names a runtime without the network.

    Where its series or its lock is still to be made, the hash covers all that they are made from.
    """
    if is_plain(sglang, device, custom):
        return recipe_for(sglang, device).id
    custom, own_series = custom or Custom(), find_series(sglang)
    inputs: dict[str, bytes] = {}
    for series in [own_series] if own_series else map(load_series, versions()):
        inputs |= _with_series(series, device)
    inputs["lock.txt"] = (lock_file(sglang, device) or OVERRIDES).read_bytes()
    inputs["custom"] = ascii([sglang, [one.sha256 for one in custom.patches], custom.package_lines]).encode()
    return f"{sglang}-{device}-{_digest(inputs)}"


def custom_recipe(custom: Custom, device: str, series: Series, lock: str, wheels: dict[str, Path]) -> Recipe:
    inputs = _with_series(series, device) | {"lock.txt": lock.encode()}
    for number, patch in enumerate(map(Path, (one.path for one in custom.patches))):
        inputs[f"own/{number:05}-{patch.name}"] = read_patch(patch)
    return Recipe(runtime_id(series.version, device, custom), _TITLE, inputs, wheels)


def _with_series(series: Series, device: str) -> dict[str, bytes]:
    kernels = [ASSETS / "kernels/pyproject.toml"]
    kernels += [
        path for kind in ("py", "h", "cu") for path in (ASSETS / "kernels/sglrig_kernels").rglob(f"*.{kind}")
    ]
    worker = [path for kind in ("py", "c") for path in (ASSETS / "worker").rglob(f"*.{kind}")]
    files = {f"patches/{name}": path for name, path in series.archived.items()}
    files |= {path.relative_to(ASSETS).as_posix(): path for path in (*kernels, *worker)}
    if device == "cpu":
        files |= simulated.cpu_runtime_files()
    return {name: path.read_bytes() for name, path in files.items()}


def router_recipe() -> Recipe:
    """Returns the router's own recipe, so that it serves on while the workers move to a new SGLang."""
    inputs = {"lock.txt": (LOCKS / "router.txt").read_bytes()}
    return Recipe(f"router-{_digest(inputs)}", "the router's runtime", inputs)


def harness_recipe() -> Recipe:
    """Returns the recipe of sgl-eval, whose pins clash with sglrig's own."""
    inputs = {"lock.txt": (LOCKS / "harness.txt").read_bytes()}
    return Recipe(f"harness-{_digest(inputs)}", "the evaluation harness (once)", inputs)


def recipes_for(sglang: str, device: str) -> dict[str, Recipe]:
    return {recipe.id: recipe for recipe in (recipe_for(sglang, device), router_recipe())}


def _digest(inputs: dict[str, bytes]) -> str:
    digest = hashlib.sha256(f"layout {LAYOUT_VERSION}".encode())
    for name, content in sorted(inputs.items()):
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()[:12]


def build_command(uv: Path, archive: Path, folder: Path) -> list[str]:
    """Returns the command that builds a runtime. uv picks the Python, since a host's may be too old."""
    return [
        str(uv),
        "run",
        "--no-project",
        "--system-certs",
        "--python",
        PYTHONS,
        "python",
        str(archive),
        str(uv),
        str(folder),
    ]
