"""What goes into a runtime, packed with its builder as one file that any host can run."""

import hashlib
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from sglrig.base import simulated
from sglrig.base.paths import ASSETS, LOCKS, OVERRIDES, data_dir, own_series_dir
from sglrig.runtime.build import LAYOUT_VERSION, PYTHONS, kept_wheels
from sglrig.runtime.custom import Custom
from sglrig.runtime.patching.own import read_patch
from sglrig.runtime.patching.series import Series, find_series, load_series, versions

_PACKAGE = Path(__file__).parents[1]
_BUILDER = (
    "agent/__init__.py",
    "agent/layout.py",
    "agent/stored.py",
    "base/__init__.py",
    "base/errors.py",
    "base/paths.py",
    "runtime/patching/*.py",
    "runtime/__init__.py",
    "runtime/build.py",
)
_MAIN = "from sglrig.runtime.build import main\nmain()\n"


@dataclass(frozen=True)
class Recipe:
    id: str
    title: str
    inputs: dict[str, bytes]
    wheels: dict[str, Path] = field(default_factory=dict)  # too large to hold in memory
    base: "Recipe | None" = None  # which must be built first

    def pack(self, path: Path) -> Path:
        """Writes the archive: `python ARCHIVE UV FOLDER` builds the runtime in FOLDER."""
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


def base_id(sglang: str, device: str, custom: Custom = Custom()) -> str:
    """Names a base runtime without the network. For a lock still to be made, it hashes what it comes from."""
    inputs = _simulation(device) | {"lock.txt": (lock_file(sglang, device) or OVERRIDES).read_bytes()}
    return f"base-{sglang}-{device}-{_digest(inputs | {'packages': ascii(custom.package_lines).encode()})}"


def runtime_id(sglang: str, device: str, custom: Custom = Custom(), kernels: bool = True) -> str:
    """Names a patched runtime. If its series is still to be carried, it hashes all that it may come from."""
    own, inputs = find_series(sglang), _additions(kernels)
    for series in [own] if own else map(load_series, versions()):
        inputs |= _series_files(series)
    inputs["base"] = ascii(
        [base_id(sglang, device, custom), *(one.sha256 for one in custom.patches)]
    ).encode()
    return f"{sglang}-{device}-{_digest(inputs)}"


def base_recipe(sglang: str, device: str, custom: Custom = Custom(), lock: str = "") -> Recipe:
    """Returns the recipe of SGLang's packages. Without `lock`, it takes the release's own."""
    lock = lock or (lock_file(sglang, device) or LOCKS / sglang / f"{device}.txt").read_text()
    inputs = _simulation(device) | {"lock.txt": lock.encode()}
    return Recipe(base_id(sglang, device, custom), "SGLang's packages (10 GB, once)", inputs, _wheels(lock))


def recipe_for(
    sglang: str,
    device: str,
    custom: Custom = Custom(),
    kernels: bool = True,
    series: Series | None = None,
    lock: str = "",
) -> Recipe:
    """Returns the recipe of a patched runtime. Without `series` and `lock`, it takes the release's own."""
    base = base_recipe(sglang, device, custom, lock)
    inputs = _series_files(series or find_series(sglang) or load_series(sglang)) | _additions(kernels)
    for number, patch in enumerate(Path(one.path) for one in custom.patches):
        inputs[f"own/{number:05}-{patch.name}"] = read_patch(patch)
    name = runtime_id(sglang, device, custom, kernels)
    return Recipe(name, "the patched SGLang", inputs | {"base": base.id.encode()}, base=base)


def locked_recipe(name: str, title: str, lock: str) -> Recipe:
    """Returns the recipe of a venv that holds what the lock names, and nothing else."""
    inputs = {"lock.txt": lock.encode()}
    return Recipe(f"{name}-{_digest(inputs)}", title, inputs, _wheels(lock))


def router_recipe() -> Recipe:
    """Returns the router's own recipe, so that it serves on while the workers move to a new SGLang."""
    return locked_recipe("router", "the router's runtime", (LOCKS / "router.txt").read_text())


def harness_recipe() -> Recipe:
    """Returns the recipe of sgl-eval, whose pins clash with sglrig's own."""
    return locked_recipe("harness", "the evaluation harness (once)", (LOCKS / "harness.txt").read_text())


def _wheels(lock: str) -> dict[str, Path]:
    return {name: data_dir() / name for name in kept_wheels(lock)}


def _simulation(device: str) -> dict[str, bytes]:
    files = simulated.cpu_runtime_files() if device == "cpu" else {}
    return {f"simulation/{name}": path.read_bytes() for name, path in files.items()}


def _series_files(series: Series) -> dict[str, bytes]:
    return {f"patches/{name}": path.read_bytes() for name, path in series.archived.items()}


def _additions(kernels: bool) -> dict[str, bytes]:
    """Returns sglrig's own packages. A worker that loads no kernels does not restart for a change to them."""
    patterns = ["worker/**/*.py", "worker/**/*.c"]
    if kernels:
        patterns += [
            "kernels/pyproject.toml",
            *(f"kernels/sglrig_kernels/**/*.{one}" for one in ("py", "h", "cu")),
        ]
    paths = (path for pattern in patterns for path in ASSETS.glob(pattern))
    return {path.relative_to(ASSETS).as_posix(): path.read_bytes() for path in paths}


def _digest(inputs: dict[str, bytes]) -> str:
    digest = hashlib.sha256(f"layout {LAYOUT_VERSION}".encode())
    for name, content in sorted(inputs.items()):
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()[:12]


def build_command(uv: Path, archive: Path, folder: Path) -> list[str]:
    """Returns the command that builds a runtime. uv picks the Python, since a host's may be too old."""
    run = ["run", "--no-project", "--system-certs", "--python", PYTHONS, "python"]
    return [str(uv), *run, str(archive), str(uv), str(folder)]
