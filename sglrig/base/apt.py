"""Installs system packages on this machine where that is allowed, and else says how."""

import os
import shutil
import subprocess
from collections.abc import Sequence

from sglrig.base.console import step
from sglrig.base.errors import Failed, Refused, tail


def install_packages(packages: Sequence[str]) -> None:
    if not packages:
        return
    names = " ".join(packages)
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if not shutil.which("apt-get") or (sudo and not _may_sudo()):
        raise Refused(f"this machine lacks {names}", f"sudo apt-get install -y {names}")
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", "-o", "DPkg::Lock::Timeout=120"]
    with step(f"Install {names}"):
        # One stale source fails the update, and the install may well work without it.
        subprocess.run([*apt, "update"], capture_output=True)
        install = [*apt, "install", "-y", "--no-install-recommends", *packages]
        result = subprocess.run(install, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if result.returncode:
            raise Failed(f"cannot install {names}", f"sudo apt-get install -y {names}", tail(result.stderr))


def _may_sudo() -> bool:
    return (
        bool(shutil.which("sudo"))
        and subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode == 0
    )
