"""Commands for a hint, in the form that the user called: `make` or `sglrig`."""

import os
import shlex
import sys
from pathlib import Path

CALLER = "SGLRIG_CALLER"  # the Makefile sets it


def command(name: str, host: str, service: str = "", ssh: str = "", yes: bool = False) -> str:
    if _by_make():
        given = {"host": host, "service": service, "ssh": ssh, "yes": "1" if yes else ""}
        return shlex.join(["make", name, *(f"{key}={value}" for key, value in given.items() if value)])
    words = [service, ssh and "--ssh", ssh, "--yes" if yes else ""]
    return shlex.join(["sglrig", name, host, *filter(None, words)])


def yes() -> str:
    return "yes=1" if _by_make() else "--yes"


def program() -> str:
    """Names the program, for a command that has no target. Under `make` it is not on the PATH."""
    return shlex.quote(str(Path(sys.argv[0]).absolute())) if _by_make() else "sglrig"


def upgrade_command(version: str, host: str = "") -> str:
    words = ["make", "upgrade", f"sglang={version}"] if _by_make() else ["sglrig", "upgrade", version]
    return shlex.join([*words, f"{'' if _by_make() else '--'}host={host}"] if host else words)


def _by_make() -> bool:
    return os.environ.get(CALLER) == "make"
