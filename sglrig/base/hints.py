"""Commands for a hint, in the form that the user called: `make` or `sglrig`."""

import os
import shlex
import sys
from pathlib import Path

CALLER = "SGLRIG_CALLER"  # the Makefile sets it


def command(name: str, host: str, service: str = "", ssh: str = "", yes: bool = False) -> str:
    if _by_make():
        given = {"host": host, "service": service, "ssh": ssh, "yes": "1" * yes}
        return shlex.join(["make", name, *(f"{key}={value}" for key, value in given.items() if value)])
    options = [*["--ssh", ssh] * bool(ssh), *["--yes"] * yes]
    return shlex.join(["sglrig", name, host, *[service] * bool(service), *options])


def yes() -> str:
    return "yes=1" if _by_make() else "--yes"


def program() -> str:
    """Names the program, for a command that has no target. Under `make` it is not on the PATH."""
    return shlex.quote(str(Path(sys.argv[0]).absolute())) if _by_make() else "sglrig"


def upgrade_command(version: str, host: str = "") -> str:
    if _by_make():
        return shlex.join(["make", "upgrade", f"sglang={version}", *[f"host={host}"] * bool(host)])
    return shlex.join(["sglrig", "upgrade", version, *[f"--host={host}"] * bool(host)])


def _by_make() -> bool:
    return os.environ.get(CALLER) == "make"
