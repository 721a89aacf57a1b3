"""The code in onhost/, as one file that is named by its content. A change to it builds no runtime."""

import hashlib
import zipfile
from pathlib import Path

from sglrig.paths import ASSETS

_FOLDER = ASSETS / "onhost"


def _sources() -> dict[str, bytes]:
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in sorted(_FOLDER.rglob("*.py"))}


def bundle_name() -> str:
    return f"{hashlib.sha256(repr(_sources()).encode()).hexdigest()[:12]}.pyz"


def pack(folder: Path) -> Path:
    path = folder / bundle_name()
    with zipfile.ZipFile(path, "w") as bundle:
        bundle.writestr("__main__.py", "import sglrig_onhost.__main__\n")
        for name, source in _sources().items():
            bundle.writestr(name, source)
    return path
