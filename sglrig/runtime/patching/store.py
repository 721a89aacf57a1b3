"""Writes a series to its folder. A patch that serves several releases stands once."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from sglrig.agent.stored import write_file
from sglrig.runtime.patching.series import load_series, versions


@dataclass(frozen=True)
class Patch:
    name: str
    header: str  # DEP-3
    diff: str

    @classmethod
    def read(cls, path: Path) -> "Patch":
        header, _, diff = path.read_text("utf-8").partition("\n---\n")
        return cls(path.stem, header, diff)

    @property
    def text(self) -> str:
        return f"{self.header}\n---\n{self.diff}"

    def field(self, name: str) -> list[str]:
        """Returns the words of a header field, such as `Cases` or `Requires`."""
        found = re.search(rf"(?m)^{name}:(.*(?:\n .*)*)", self.header)
        return found[1].replace(",", " ").split() if found else []

    def requiring_only(self, names: list[str]) -> "Patch":
        """Returns the patch without a `Requires` of one that its series has dropped."""
        kept = [name for name in self.field("Requires") if name in names]
        if kept == self.field("Requires"):
            return self
        line = f"\nRequires: {', '.join(kept)}" if kept else ""
        return replace(self, header=re.sub(r"\nRequires:.*(?:\n .*)*", line, self.header))


def nearest(version: str, among: Iterable[str]) -> str:
    def number(text: str) -> int:
        parsed = Version(text)
        return (parsed.major * 1000 + parsed.minor) * 1000 + parsed.micro

    return min(among, key=lambda one: (one != version, abs(number(one) - number(version)), -number(one)))


def write_series(
    root: Path,
    version: str,
    patches: list[Patch],
    same: Callable[[Patch, Patch], bool],
    extras: dict[str, str],
) -> Path:
    """Stores a series.

    `same` tells whether a stored patch makes this one's change. `extras` are more files for the folder.
    """
    folder = root / version
    root.mkdir(parents=True, exist_ok=True)
    files, lines = dict(extras), []
    for patch in patches:
        stored = sorted(root.glob(f"*/{patch.name}.patch"), key=lambda path: (path.parent != folder, path))
        twin = next((path for path in stored if same(Patch.read(path), patch)), None)
        if twin is None or twin.parent == folder:
            files[f"{patch.name}.patch"] = (Patch.read(twin) if twin else patch).text
        lines.append(os.path.relpath(twin, folder) if twin else f"{patch.name}.patch")
    files["series"] = "".join(f"{line}\n" for line in lines)

    for old in folder.glob("*.patch"):
        if files.get(old.name) != old.read_text("utf-8"):
            _hand_over(old, root)
    with tempfile.TemporaryDirectory(dir=root, prefix=".") as scratch:
        new = Path(scratch, "new")
        if folder.exists():
            shutil.copytree(folder, new, ignore=shutil.ignore_patterns("*.patch"))
        new.mkdir(exist_ok=True)
        for name, text in files.items():
            write_file(new / name, text)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        new.rename(folder)
    return folder


def _hand_over(patch: Path, root: Path) -> None:
    """Gives the other series that use this file their own copy of it."""
    others = [root / one for one in versions(root) if one != patch.parent.name]
    users = [other for other in others if patch in load_series(other.name, root).patches]
    if users:
        moved = shutil.copyfile(patch, users[0] / patch.name)
        for user in users:
            order = (user / "series").read_text("utf-8")
            order = order.replace(os.path.relpath(patch, user), os.path.relpath(moved, user))
            write_file(user / "series", order)
