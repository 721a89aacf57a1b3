"""An SGLang source tree, and the record of what sglrig did to it.

The record is written before the first change and deleted after the last one is undone. It holds
each file's hash before and after, so a run that was killed half-way can always be finished.
"""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from sglrig.agent.stored import NewerFormat, load, partial_of, write_file
from sglrig.base.errors import Failed, Refused
from sglrig.runtime.patching.series import Series

_LAYOUTS = (".", "python", "lib/python3*/site-packages")
_VERSION = re.compile(r"""^__version__ = (?:version = )?["']([^"']+)["']""", re.MULTILINE)


class TreeState(StrEnum):
    PRISTINE = "pristine"
    PATCHED = "patched"
    OUTDATED = "outdated"
    INTERRUPTED = "interrupted"
    EDITED = "edited by hand"


class _Hashes(TypedDict):
    before: str | None  # None: the series adds the file
    after: str


class _Record(TypedDict):
    format: int
    sglang: str  # the series
    tree_version: NotRequired[str]  # where it is not the series' own
    revision: str
    files: dict[str, _Hashes]


@dataclass(frozen=True)
class Tree:
    root: Path  # holds sglang/
    version: str  # "" in a checkout that was never installed

    @property
    def applied_series(self) -> str | None:
        record = self._record()
        return record["sglang"] if record and not self._replaced(record) else None

    def unpatched(self) -> dict[str, bytes | None]:
        """Returns what each file was before the series, unless it has been edited since. None is no file."""
        record = self._record()
        if record is None or self._replaced(record):
            return {}
        return {
            name: self._original(name) if hashes["before"] else None
            for name, hashes in record["files"].items()
            if self._hash(name) == hashes["after"]
        }

    def takes(self, series: Series) -> bool:
        try:
            series.applied_to(self._originals(series))
        except Failed:
            return False
        return True

    def state(self, series: Series) -> TreeState:
        record = self._record()
        if record is None or self._replaced(record):
            return TreeState.PRISTINE
        if self._edited(record):
            return TreeState.EDITED
        if any(self._hash(name) != hashes["after"] for name, hashes in record["files"].items()):
            return TreeState.INTERRUPTED
        return TreeState.PATCHED if record["revision"] == series.revision else TreeState.OUTDATED

    def apply(self, series: Series) -> bool:
        """Brings the tree to `series`, all or nothing. False if it was there already."""
        if self.state(series) is TreeState.PATCHED:
            return False
        originals = self._originals(series)
        patched = series.applied_to(originals)
        self.revert()
        _replace(self._store / ".gitignore", b"*\n")
        for name, content in originals.items():
            _replace(self._store / "originals" / name, content)
        record = _Record(
            format=1,
            sglang=series.version,
            tree_version=self.version,
            revision=series.revision,
            files={name: _Hashes(before=self._hash(name), after=_hash(new)) for name, new in patched.items()},
        )
        _replace(self._store / "record.json", json.dumps(record, indent=1).encode())
        for name, content in patched.items():
            _replace(self.root / name, content)
        return True

    def revert(self) -> bool:
        """Restores every byte. False if there was nothing to undo."""
        record = self._record()
        if record is not None:
            replaced = self._replaced(record)
            if not replaced and (edited := self._edited(record)):
                raise Failed(
                    f"{', '.join(edited)} changed after patching, so nothing was touched",
                    f"undo the edit; or reinstall SGLang and delete {self._store}",
                )
            for name, hashes in record["files"].items():
                partial_of(self.root / name).unlink(missing_ok=True)
                if hashes["before"] is None:
                    _delete_module(self.root / name)
                elif not replaced:
                    _replace(self.root / name, self._original(name))
            (self._store / "record.json").unlink()
        if self._store.exists():
            shutil.rmtree(self._store)
        return record is not None

    @property
    def _store(self) -> Path:
        return self.root / "sglang" / ".sglrig"

    def _record(self) -> _Record | None:
        path = self._store / "record.json"
        if not path.exists():
            return None
        try:
            return load(path, path.read_bytes(), lambda document: cast(_Record, document))
        except NewerFormat:
            raise Refused(f"a newer sglrig patched {self.root}", "upgrade sglrig") from None

    def _edited(self, record: _Record) -> list[str]:
        return [name for name, hashes in record["files"].items() if self._hash(name) not in hashes.values()]

    def _replaced(self, record: _Record) -> bool:
        """Whether another SGLang was installed over the patched one. An installer leaves our files."""
        upstream = {name: hashes["after"] for name, hashes in record["files"].items() if hashes["before"]}
        same_version = record.get("tree_version", record["sglang"]) == self.version
        return not same_version and all(self._hash(name) != after for name, after in upstream.items())

    def _originals(self, series: Series) -> dict[str, bytes]:
        if missing := [name for name in series.targets if not (self.root / name).exists()]:
            raise Failed(f"{self.root} lacks {missing[0]}, which the series for {series.version} patches")
        return {name: self._original(name) for name in series.targets}

    def _original(self, name: str) -> bytes:
        record = self._record()
        saved = record is not None and name in record["files"] and not self._replaced(record)
        return ((self._store / "originals" if saved else self.root) / name).read_bytes()

    def _hash(self, name: str) -> str | None:
        path = self.root / name
        return _hash(path.read_bytes()) if path.exists() else None


def find_tree(folder: Path) -> Tree:
    """Returns the SGLang in a venv, a site-packages, an unpacked wheel or a checkout."""
    for layout in _LAYOUTS:
        for package in sorted(folder.glob(f"{layout}/sglang/srt")):
            version_file = package.parent / "_version.py"
            found = _VERSION.search(version_file.read_text("utf-8")) if version_file.exists() else None
            return Tree(package.parent.parent, found[1] if found else "")
    raise Refused(
        f"{folder} holds no sglang package", "name a venv, a site-packages, an unpacked wheel or a checkout"
    )


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _replace(path: Path, content: bytes) -> None:
    """Swaps in a new file, because the old one may be a hard link into uv's cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, content, path.stat().st_mode if path.exists() else 0o644)


def _delete_module(path: Path) -> None:
    path.unlink(missing_ok=True)
    if path.parent.exists() and not any(path.parent.glob("*.py")):
        shutil.rmtree(path.parent)
