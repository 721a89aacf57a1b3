"""Loads and saves the files that sglrig stores. It is in the router's archive too."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class Unreadable(OSError):
    """A stored file is damaged."""


class NewerFormat(Unreadable):
    """A later sglrig wrote the file."""


def load(name: object, content: str | bytes, parse: Callable[[Any], T], newest: int = 1) -> T:
    """Returns what `parse` makes of a JSON document, if its `format` is one that this release knows."""
    try:
        document = json.loads(content)
        if document["format"] > newest:
            raise NewerFormat(f"a newer sglrig wrote {name}")
        return parse(document)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Unreadable(f"{name} is damaged ({type(error).__name__}: {error!s:.200})") from None


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.sglrig-new")


def write_file(path: Path, content: str | bytes, mode: int = 0o644, group: str = "") -> None:
    """Writes a file whole or not at all, and returns once a power cut would keep it."""
    partial = partial_of(path)
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if group:
            shutil.chown(partial, group=group)
        partial.chmod(mode)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
