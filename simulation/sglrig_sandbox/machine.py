"""Starts and stops a sandbox. All of its processes are in one cgroup, and nothing else is."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from sglrig.base.apt import install_packages
from sglrig.base.console import step
from sglrig.base.errors import Failed, Refused, tail
from sglrig.base.paths import cache_dir
from sglrig.plan.model import SANDBOX
from sglrig_sandbox import disk
from sglrig_sandbox.image import image

LEAST_FREE_GB = 15  # a runtime whose packages are not cached yet, and room to spare
WAIT_SECONDS = 60
_UNSHARE = ("unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child")


def obstacle() -> str | None:
    """Returns why this machine cannot run a sandbox, if it cannot."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the sandbox needs root on Linux"
    root = _cgroup_root()
    if root is None or not os.access(root, os.W_OK):
        return "the sandbox needs a writable cgroup v2 mount"
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    return f"the sandbox needs namespaces ({trial.stderr.strip()})" if trial.returncode else None


class Sandbox:
    """SGLRIG_SANDBOX names another one than the usual, as the tests do."""

    def __init__(self, name: str = "") -> None:
        name = name or os.environ.get("SGLRIG_SANDBOX") or "default"
        if not re.fullmatch(r"[\w-]{1,40}", name):
            raise Refused(f"the sandbox's name is {name!r}", "use a short name of letters and digits")
        self.folder = cache_dir().absolute() / "sandboxes" / name
        unique = hashlib.sha256(bytes(self.folder)).hexdigest()[:12]
        self._cgroup = (_cgroup_root() or Path("/sys/fs/cgroup")) / f"sglrig-sandbox-{unique}"

    @property
    def running(self) -> bool:
        events = self._cgroup / "cgroup.events"
        return events.exists() and "populated 1" in events.read_text()

    def isolate(self, namespace: Path) -> None:
        """Gives it that network namespace in place of this machine's network, from its next boot on."""
        install_packages([] if shutil.which("socat") else ["socat"])
        (self.folder / "network").symlink_to(namespace)

    @property
    def _entry(self) -> list[str]:
        network = self.folder / "network"
        return ["nsenter", f"--net={network.readlink()}"] if network.is_symlink() else []

    def ssh_options(self) -> list[str]:
        if not self.running:
            raise Refused(
                "the sandbox is not running", "`make deploy host=sandbox` or `sglrig sandbox up` boots it"
            )
        return ["-F", str(self.folder / "ssh_config")]

    def up(self) -> None:
        """Boots it, with the disk that it had if it was halted."""
        if self.running:
            return
        if reason := obstacle():
            raise Refused(reason, "use sudo, or a privileged container. `make demo` needs neither")
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        free_gb = shutil.disk_usage(self.folder.parent).free / 1e9
        if free_gb < LEAST_FREE_GB:
            raise Refused(
                f"the sandbox needs {LEAST_FREE_GB} GB, and {self.folder.parent} has {free_gb:.0f} GB free",
                "free some space, or point XDG_CACHE_HOME at a larger disk",
            )
        install_packages([] if shutil.which("ssh") else ["openssh-client"])
        base = image()
        with step("Boot the sandbox"):
            if not (self.folder / "ssh_config").exists():
                self.down()
                disk.lay_out(self.folder, base)
            disk.choose_ssh_port(self.folder, self._entry)
            try:
                self._boot()
            except BaseException:
                self.halt()
                raise

    def halt(self) -> None:
        """Ends every process at once, as a power cut does. The disk stays."""
        deadline = time.monotonic() + WAIT_SECONDS
        while self.running:
            if time.monotonic() > deadline:
                raise Failed("the sandbox does not stop", f"its processes are listed under {self._cgroup}")
            with suppress(OSError):  # processes and groups vanish as we go
                for group in list(self._cgroup.rglob("cgroup.procs")):
                    for pid in filter(None, map(int, group.read_text().split())):
                        os.kill(pid, signal.SIGKILL)
            time.sleep(0.1)
        for path, _, _ in os.walk(self._cgroup, topdown=False):
            Path(path).rmdir()

    def down(self) -> None:
        self.halt()
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _boot(self) -> None:
        self.halt()  # an earlier life may have left empty groups
        self._cgroup.mkdir()
        log = self.folder / "boot.log"
        with log.open("w") as output:
            subprocess.run(
                [
                    "setsid",
                    "--fork",
                    *self._entry,
                    *_UNSHARE,
                    sys.executable,
                    "-I",
                    Path(__file__).with_name("boot.py"),
                    self.folder,
                ],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                check=True,
                preexec_fn=lambda: (self._cgroup / "cgroup.procs").write_text("0"),
            )
        deadline = time.monotonic() + WAIT_SECONDS
        while self.running and time.monotonic() < deadline:
            ssh = ["ssh", *self.ssh_options(), "-oBatchMode=yes", "-oConnectTimeout=5", SANDBOX, "true"]
            if subprocess.run(ssh, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0:
                return
            time.sleep(0.2)
        raise Failed(
            "the sandbox does not boot", f"the whole log is {log}", tail(log.read_text(errors="replace"))
        )


def sandbox_at(ssh: str) -> Sandbox | None:
    """Returns the sandbox that a target names: `sandbox`, `sandbox:NAME`, or either after `USER@`."""
    kind, _, name = ssh.rpartition("@")[2].partition(":")
    return Sandbox(name) if kind == SANDBOX else None


def _cgroup_root() -> Path | None:
    candidates = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
    return next((path for path in candidates if (path / "cgroup.controllers").exists()), None)
