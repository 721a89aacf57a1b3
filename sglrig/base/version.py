"""Which sglrig this is."""

import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution

from sglrig.base.paths import ASSETS


@cache
def version() -> str:
    """Returns its number, and its commit if it runs from a checkout or was installed from git."""
    own = distribution("sglrig")
    commit = json.loads(own.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id", "")[:7]
    if (ASSETS / ".git").exists():
        with suppress(OSError):
            argv = ["git", "-C", str(ASSETS), "describe", "--always", "--dirty", "--exclude=*"]
            commit = subprocess.run(argv, capture_output=True, text=True).stdout.strip()
    return f"{own.version}+{commit}" if commit else own.version
