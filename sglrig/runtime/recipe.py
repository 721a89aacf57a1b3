"""What goes into a runtime, packed with its builder as one file that any host can run."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path

from sglrig import simulated
from sglrig.patching.series import load_series
from sglrig.paths import ASSETS, LOCKS
from sglrig.runtime.build import LAYOUT_VERSION, PYTHONS

_PACKAGE = Path(__file__).parents[1]
_BUILDER = (
    "agent/__init__.py",
    "agent/layout.py",
    "errors.py",
    "paths.py",
    "patching/*.py",
    "runtime/__init__.py",
    "runtime/build.py",
)
_MAIN = "from sglrig.runtime.build import main\nmain()\n"


@dataclass(frozen=True)
class Recipe:
    id: str
    title: str
    inputs: dict[str, bytes]

    def pack(self, path: Path) -> Path:
        """Writes the bundle: `python BUNDLE UV FOLDER` builds the runtime in FOLDER."""
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
            bundle.writestr("__main__.py", _MAIN)
            bundle.writestr("sglrig/__init__.py", "")
            for pattern in _BUILDER:
                for module in _PACKAGE.glob(pattern):
                    bundle.write(module, module.relative_to(_PACKAGE.parent))
            for name, content in self.inputs.items():
                bundle.writestr(name, content)
        return path


def recipe_for(sglang: str, device: str) -> Recipe:
    files = list(load_series(sglang).files)
    files += [ASSETS / "kernels/pyproject.toml"]
    files += [
        path for kind in ("py", "h", "cu") for path in (ASSETS / "kernels/sglrig_kernels").rglob(f"*.{kind}")
    ]
    inputs = {path.relative_to(ASSETS).as_posix(): path.read_bytes() for path in files}
    if device == "cpu":
        inputs |= {name: path.read_bytes() for name, path in simulated.cpu_runtime_files().items()}
    inputs["lock.txt"] = (LOCKS / sglang / f"{device}.txt").read_bytes()
    return Recipe(f"{sglang}-{device}-{_digest(inputs)}", "the patched runtime (10 GB, once)", inputs)


def router_recipe() -> Recipe:
    """Returns the router's own recipe, so that it serves on while the workers move to a new SGLang."""
    inputs = {"lock.txt": (LOCKS / "router.txt").read_bytes()}
    return Recipe(f"router-{_digest(inputs)}", "the router's runtime", inputs)


def recipes_for(sglang: str, device: str) -> dict[str, Recipe]:
    return {recipe.id: recipe for recipe in (recipe_for(sglang, device), router_recipe())}


def _digest(inputs: dict[str, bytes]) -> str:
    digest = hashlib.sha256(f"layout {LAYOUT_VERSION}".encode())
    for name, content in sorted(inputs.items()):
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()[:12]


def build_command(uv: Path, bundle: Path, folder: Path) -> list[str]:
    """Returns the command that builds a runtime. uv picks the Python, since a host's may be too old."""
    return [
        str(uv),
        "run",
        "--no-project",
        "--system-certs",
        "--python",
        PYTHONS,
        "python",
        str(bundle),
        str(uv),
        str(folder),
    ]
