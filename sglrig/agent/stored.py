"""Writes a file safely. It is here because the router's archive needs it too."""

import os
import shutil
from pathlib import Path


def write_file(path: Path, content: str | bytes, mode: int = 0o644, group: str = "") -> None:
    """Writes a file whole or not at all, and returns once a power cut would keep it."""
    partial = path.with_name(f".{path.name}.partial")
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
