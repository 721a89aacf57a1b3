"""Where sglrig's own files are, and where it keeps things on this machine."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent

# A wheel carries the asset folders inside the package; a checkout has them beside it.
ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent
HOSTS = ASSETS / "deploy" / "hosts"
PROFILES = ASSETS / "deploy" / "profiles"
CHECKPOINTS = ASSETS / "deploy" / "checkpoints"
LOCKS = ASSETS / "deploy" / "locks"
PATCHES = ASSETS / "patches"


def data_dir() -> Path:
    """Holds what cannot be made again: benchmark results, and the last results of each host."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "sglrig"


def cache_dir() -> Path:
    """Holds the runtimes and logs of `sglrig run`, and the sandbox host."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sglrig"
