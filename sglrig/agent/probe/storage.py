"""The probe's question about what takes up a host's disk."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator

from sglrig.agent import layout
from sglrig.agent.jobs.download import COMPLETE, CREATED, FOUND
from sglrig.agent.protocol import endpoint

RUNTIME, RUNTIMES_CACHE, SHARED_CACHE, WEIGHTS, DATA = "runtime", "cache", "shared cache", "weights", "data"
_RUNTIME_ID = re.compile(r".+-(cpu|cuda)-\w+")


@dataclass
class Stored:
    kind: str
    path: str
    name: str  # what a unit that needs it would call it: a runtime's id, a hub id or a path
    own: bool  # whether sglrig put it there
    bytes: int = 0
    holds: list[str] = field(default_factory=list)  # folders of weights that are in it, or link into it


@endpoint
def storage(hubs: list[str], caches: list[str], folders: list[str]) -> list[Stored]:
    """Lists what is stored. `hubs` and `caches` are folders of those; `folders` are weights named by path."""
    found = [
        *(Stored(RUNTIME, str(path), path.name, True) for path in _within(layout.RUNTIMES)),
        *(
            Stored(RUNTIMES_CACHE, str(path), path.name, bool(_RUNTIME_ID.fullmatch(path.name)))
            for cache in caches
            for path in _within(Path(cache))
        ),
        *(_model(path, folders) for hub in hubs for path in _within(Path(hub), "models--*")),
        *(Stored(WEIGHTS, folder, folder, False) for folder in folders if Path(folder).is_dir()),
        *(Stored(DATA, str(path), "", True) for path in _within(layout.HOME, "services")),
    ]
    listed = [Path(one) for one in (*hubs, *caches, *(stored.path for stored in found))]
    shared = [*_rest(layout.HOME / ".cache", listed), *_within(layout.ROOTS_CACHES, "uv")]
    found += [Stored(SHARED_CACHE, str(path), "", True) for path in shared]
    for one in found:
        said = subprocess.run(["du", "-sDB1", "--", one.path], capture_output=True, errors="replace").stdout
        one.bytes = int(said.partition("\t")[0] or 0)
    return found


def _within(folder: Path, pattern: str = "[!.]*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.is_dir())


def _rest(folder: Path, listed: list[Path]) -> Iterator[Path]:
    for path in _within(folder):
        if any(path in one.parents for one in listed):
            yield from () if path in listed else _rest(path, listed)
        elif path not in listed:
            yield path


def _model(path: Path, folders: list[str]) -> Stored:
    # Earlier releases did not mark a folder that they made. In the service user's home, they made it.
    earlier = any(path.glob(f"{COMPLETE}-*")) and layout.HOME.resolve() in path.resolve().parents
    own = ((path / CREATED).exists() or earlier) and not ((path / FOUND).exists() or path.is_symlink())
    holds = [one for one in folders if any(path.resolve() in link.parents for link in _targets(one))]
    return Stored(WEIGHTS, str(path), path.name[len("models--") :].replace("--", "/"), own, holds=holds)


def _targets(folder: str) -> list[Path]:
    """Returns where a folder of weights and its files really lie."""
    return [Path(os.path.realpath(one)) for one in (Path(folder), *Path(folder).glob("*"))]
