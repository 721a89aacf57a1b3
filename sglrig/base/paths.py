"""Where sglrig's own files are, and where it keeps things on this machine."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

# A wheel carries the asset folders inside the package; a checkout has them beside it.
IS_INSTALLED = (_PACKAGE / "_assets").is_dir()
ASSETS = _PACKAGE / "_assets" if IS_INSTALLED else _PACKAGE.parent
HOSTS = ASSETS / "deploy" / "hosts"
REHEARSALS = ASSETS / "deploy/rehearsals.json"
PROFILES = ASSETS / "deploy" / "profiles"
CHECKPOINTS = ASSETS / "deploy" / "checkpoints"
LOCKS = ASSETS / "deploy" / "locks"
OVERRIDES = LOCKS / "overrides.yml"
PATCHES = ASSETS / "patches"


def data_dir() -> Path:
    """Holds what cannot be made again: results, and the locks, wheels and series of this machine."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "sglrig"


def own_series_dir() -> Path:
    """Holds the series that this machine has carried, other than those in a checkout."""
    return data_dir() / "patches"


def cache_dir() -> Path:
    """Holds the runtimes and logs of `sglrig run`, and the sandbox host."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sglrig"
