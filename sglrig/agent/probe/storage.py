"""The probe's question about what takes up a host's disk."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.jobs.download import COMPLETE, CREATED, FOUND
from sglrig.agent.protocol import remote

RUNTIME, RUNTIMES_CACHE, SHARED_CACHE, WEIGHTS, DATA = "runtime", "cache", "shared cache", "weights", "data"
_XET_HASH = re.compile(r"[0-9a-f]{64}")
_RUNTIME_ID = re.compile(r".+-(cpu|cuda)-\w+")


@dataclass
class Stored:
    kind: str
    path: str
    name: str  # what a unit that needs it would call it: a runtime's id, a hub id or a path
    own: bool  # whether sglrig put it there
    bytes: int = 0
    holds: list[str] = field(default_factory=list)  # paths in use that are in it, or link into it
    blobs: list[str] = field(default_factory=list)  # its files in the store that a hub cache's models share


@remote
def storage(hubs: list[str], caches: list[str], folders: list[str], paths: list[str]) -> list[Stored]:
    """Lists what is stored.

    `hubs` and `caches` are folders of those, `folders` are weights named by path, and `paths` are all others
    that a worker may read.
    """
    targets = {one: _targets(one) for one in (*folders, *paths)}
    found = [
        *(Stored(RUNTIME, str(path), path.name, True) for path in _within(layout.RUNTIMES)),
        *(
            Stored(RUNTIMES_CACHE, str(path), path.name, bool(_RUNTIME_ID.fullmatch(path.name)))
            for cache in caches
            for path in _within(Path(cache))
        ),
        *(_model(path, targets) for hub in hubs for path in _within(Path(hub), "models--*")),
        *_orphans(layout.HUB_CACHE, targets),
        *(Stored(WEIGHTS, folder, folder, False) for folder in folders if Path(folder).is_dir()),
        *(Stored(DATA, str(path), "", True) for path in _within(layout.HOME, "services")),
    ]
    listed = [Path(one) for one in (*hubs, *caches, *(stored.path for stored in found))]
    shared = [*_rest(layout.HOME / ".cache", listed), *_within(layout.ROOTS_CACHES, "uv")]
    found += [Stored(SHARED_CACHE, str(path), "", True) for path in shared]
    for one in found:
        said = subprocess.run(
            ["du", "-scDB1", "--", one.path, *one.blobs], capture_output=True, errors="replace"
        )
        one.bytes = int("".join(said.stdout.split()[-2:-1]) or 0)
    return found


def _within(folder: Path, pattern: str = "[!.]*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.is_dir())


def _rest(folder: Path, listed: list[Path]) -> Iterator[Path]:
    for path in _within(folder):
        if any(path in one.parents for one in listed):
            yield from () if path in listed else _rest(path, listed)
        elif path not in listed:
            yield path


def _model(path: Path, targets: dict[str, list[Path]]) -> Stored:
    # Earlier releases did not mark a folder that they made. In the service user's home, they made it.
    earlier = any(path.glob(f"{COMPLETE}-*")) and layout.HOME.resolve() in path.resolve().parents
    own = ((path / CREATED).exists() or earlier) and not ((path / FOUND).exists() or path.is_symlink())
    blobs = _shared_blobs(path)
    name = path.name[len("models--") :].replace("--", "/")
    holds = _holding([path.resolve(), *blobs], targets)
    # A dataset or a space can have the same file.
    others = {blob for one in _within(path.parent, "[ds]*--*") for blob in _shared_blobs(one)}
    return Stored(WEIGHTS, str(path), name, own, holds=holds, blobs=sorted(map(str, blobs - others)))


def _shared_blobs(repository: Path) -> set[Path]:
    """Returns its files that lie outside it. huggingface_hub keeps those that came through Xet there."""
    store = (repository.parent / "blobs").resolve()
    files = (link.resolve() for link in repository.glob("blobs/*"))
    return {file for file in files if store in file.parents and file.exists()}


def _orphans(hub: Path, targets: dict[str, list[Path]]) -> Iterator[Stored]:
    """Yields the shared files whose models have been deleted."""
    linked = {blob for repository in _within(hub, "*--*") for blob in _shared_blobs(repository)}
    for blob in sorted(one.resolve() for one in hub.glob("blobs/*/*")):
        if _XET_HASH.fullmatch(blob.name) and blob not in linked:
            yield Stored(WEIGHTS, str(blob), blob.name, True, holds=_holding([blob], targets))


def _holding(places: list[Path], targets: dict[str, list[Path]]) -> list[str]:
    return [
        path
        for path, links in targets.items()
        if any(place == link or place in link.parents for place in places for link in links)
    ]


def _targets(path: str) -> list[Path]:
    """Returns where a file or a folder really lies, and so do the folder's links."""
    entries = []
    with suppress(OSError):  # it may be no folder, or only look like a path
        entries = [one for one in Path(path).iterdir() if one.is_symlink()]
    return [Path(os.path.realpath(one)) for one in (Path(path), Path(path).parent, *entries)]
