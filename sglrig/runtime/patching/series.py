"""A series: the patches for one SGLang release, in order, and the modules that they call."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sglrig.base.errors import Failed, Refused
from sglrig.base.paths import PATCHES, own_series_dir

_MODULES_HOME = "sglang/srt"
_PATCHED_PATH = re.compile(r"^\+\+\+ b/(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Series:
    version: str
    patches: tuple[Path, ...]
    modules: tuple[Path, ...]
    root: Path
    modules_home: Path

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.root / self.version / "series", *self.patches, *self.modules)

    @property
    def revision(self) -> str:
        digest = hashlib.sha256()
        for path in self.files:
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()[:12]

    @property
    def targets(self) -> list[str]:
        """Returns upstream's files that the patches change, relative to the folder that holds `sglang/`."""
        return sorted(
            {path for patch in self.patches for path in _PATCHED_PATH.findall(patch.read_text("utf-8"))}
        )

    @property
    def archived(self) -> dict[str, Path]:
        """Returns its files, by their paths in a folder that holds the series and the modules."""
        own = {path.relative_to(self.root): path for path in self.files if path not in self.modules}
        shared = {Path("modules", path.relative_to(self.modules_home)): path for path in self.modules}
        return {name.as_posix(): path for name, path in (own | shared).items()}

    def applied_to(self, originals: Mapping[str, bytes]) -> dict[str, bytes]:
        """Returns every file that the series changes or adds, worked out in a scratch folder."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in originals.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            for patch in self.patches:
                _apply(patch, Path(scratch))
            patched = {name: Path(scratch, name).read_bytes() for name in originals}
        home = self.modules_home
        return patched | {
            f"{_MODULES_HOME}/{path.relative_to(home)}": path.read_bytes() for path in self.modules
        }


def versions(root: Path = PATCHES) -> list[str]:
    return sorted(path.parent.name for path in root.glob("*/series"))


def load_series(version: str, root: Path = PATCHES) -> Series:
    """Reads a release's series.

    A folder that `patch rebase --out` wrote has no modules, and uses the shipped ones.
    """
    if version not in versions(root):
        raise Refused(f"there is no patch series for SGLang {version}", f"use {' or '.join(versions(root))}")
    folder = root / version
    names = (line.partition("#")[0].strip() for line in (folder / "series").read_text("utf-8").splitlines())
    patches = tuple(Path(os.path.normpath(folder / name)) for name in names if name)
    home = (root if (root / "modules").is_dir() else PATCHES) / "modules"
    return Series(version, patches, tuple(sorted(home.rglob("*.py"))), root, home)


def known_versions() -> list[str]:
    """Lists the shipped series, and those that this machine has carried."""
    return sorted({*versions(), *versions(own_series_dir())})


def find_series(version: str) -> Series | None:
    """Returns the shipped series, or else the one that this machine has carried."""
    roots = [root for root in (PATCHES, own_series_dir()) if version in versions(root)]
    return load_series(version, roots[0]) if roots else None


def git_apply(folder: Path, *words: str, stdin: bytes) -> "subprocess.CompletedProcess[bytes]":
    if not shutil.which("git"):
        raise Refused("patching needs git", "sudo apt-get install -y git")
    # Neither the user's git settings nor a repository around the scratch folder may change the result.
    env = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
    }
    return subprocess.run(["git", "apply", *words], cwd=folder, env=env, input=stdin, capture_output=True)


def _apply(patch: Path, folder: Path) -> None:
    result = git_apply(folder, stdin=patch.read_bytes())
    if result.returncode:
        raise Failed(
            f"{patch.name} does not apply, so nothing was changed",
            "the file differs from the release's: reinstall SGLang, or take out the edit",
            result.stderr.decode(errors="replace"),
        )
