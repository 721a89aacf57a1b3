"""Runs commands on a host, through the user's own ssh or on this machine."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from sglrig.base import hints
from sglrig.base.errors import Failed, Refused, tail
from sglrig.plan.model import LOCAL, LOOPBACK, HostRef

_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=10", "ServerAliveCountMax=6")
_FIRST_LOOK = """
[ "$(id -u)" = 0 ] && echo root || { sudo -n true && echo sudo; }
[ -d /etc/pve ] && echo proxmox
[ -d /run/systemd/system ] && echo systemd
for python in /usr/bin/python3 python3; do
    "$python" -Ic 'import sys; assert sys.version_info >= (3, 10); print("python=" + sys.executable)' && break
done
exit 0
"""


class LeaseLost(Failed):
    """The deploy lock is gone, so someone else may be changing the host by now."""


@dataclass(frozen=True)
class Connection:
    target: str = LOCAL
    options: tuple[str, ...] = ()
    sudo: bool = False
    python: str = "/usr/bin/python3"  # the system's own, since the first on the PATH may be a dead shim
    lease: subprocess.Popen[bytes] | None = None  # holds the host's deploy lock

    @property
    def is_local(self) -> bool:
        return self.target == LOCAL

    def require_lease(self) -> None:
        if self.lease and self.lease.poll() is not None:
            raise LeaseLost(
                f"the connection to {self.target} was lost",
                "if a change was under way, the host rolls back by itself. Run the command again",
            )

    def announce(self, step: str, interrupts: bool) -> None:
        """Tells the host what this command is doing, through the process that holds its lock."""
        if self.lease and self.lease.stdin:
            with suppress(OSError):  # the next command says that the lease is lost
                self.lease.stdin.write(json.dumps([step[:200], interrupts]).encode() + b"\n")

    def argv(self, command: Sequence[str]) -> list[str]:
        self.require_lease()
        words = ["sudo", "-n", *command] if self.sudo else list(command)
        return words if self.is_local else ["ssh", "-T", *self.options, "--", self.target, shlex.join(words)]

    def run(
        self, command: Sequence[str], stdin: str = "", timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                self.argv(command), input=stdin, capture_output=True, errors="replace", timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 255, "", f"no answer within {timeout:.0f} s")

    def output(self, command: Sequence[str], stdin: str = "", timeout: float = 120, what: str = "") -> str:
        result = self.run(command, stdin, timeout)
        if result.returncode:
            self.require_lease()
            raise Failed(f"{what or command[0]} failed on {self.target}", evidence=tail(result.stderr))
        return result.stdout

    @contextmanager
    def private_file(self, text: str, name: str = "") -> Iterator[str]:
        """Yields the path of a file that only root reads, for the block's time. For no text, none is made."""
        path = private_path(name or f"sglrig-{uuid.uuid4().hex[:8]}")
        try:
            if text:
                self.output(["sh", "-c", 'umask 077 && cat > "$1"', "-", path], text)
            yield path
        finally:
            if text:
                self.run(["rm", "-f", path])

    @contextmanager
    def forward(self, port: int, address: str = LOOPBACK) -> Iterator[str]:
        """Yields a URL on this machine that leads to that port, as the host reaches it."""
        if self.is_local:
            yield f"http://{address}:{port}"
            return
        with socket.create_server((LOOPBACK, 0)) as free:
            near = free.getsockname()[1]
        tunnel = ["-L", f"{LOOPBACK}:{near}:{address}:{port}", "--", self.target]
        self._control("forward", *tunnel, check=True)
        try:
            yield f"http://{LOOPBACK}:{near}"
        finally:
            self._control("cancel", *tunnel)

    def close(self) -> None:
        if not self.is_local:
            self._control("exit", "--", self.target)

    def _control(self, request: str, *words: str, check: bool = False) -> None:
        result = subprocess.run(
            ["ssh", *self.options, "-O", request, *words], capture_output=True, errors="replace"
        )
        if check and result.returncode:
            raise Failed(f"ssh cannot forward a port to {self.target}", evidence=tail(result.stderr))


def private_path(name: str) -> str:
    return f"/run/{name}.env"


@contextmanager
def connect(host: HostRef, options: Sequence[str] = ()) -> Iterator[Connection]:
    """Yields a connection that acts as root. All commands, Ansible's too, share one SSH session."""
    if host.ssh != LOCAL and not shutil.which("ssh"):
        raise Refused("there is no ssh on this machine", "sudo apt-get install -y openssh-client")
    # A socket's path has a short limit, and TMPDIR may be long.
    with tempfile.TemporaryDirectory(prefix="sglrig-", dir="/tmp") as folder:
        shared = ("ControlMaster=auto", "ControlPersist=600", f"ControlPath={folder}/ssh")
        connection = Connection(host.ssh, (*options, *(f"-o{option}" for option in _SSH_OPTIONS + shared)))
        try:
            yield _as_root(connection, host)
        finally:
            connection.close()


def _as_root(connection: Connection, host: HostRef) -> Connection:
    result = connection.run(["sh"], _FIRST_LOOK, timeout=40)
    if result.returncode:
        raise _unreachable(host, result.stderr)
    has, target = set(result.stdout.split()), host.ssh
    if "proxmox" in has:
        raise Refused(
            f"{target} is a Proxmox hypervisor (it has /etc/pve), not the container that holds the cards",
            f"`pct list` there names the containers. Point ssh at the right one, in {host.file} or with ssh=",
        )
    if "systemd" not in has:
        raise Refused(f"{target} does not run systemd", "install sglrig there, and use `sglrig run`")
    if not has & {"root", "sudo"}:
        raise Refused(
            f"the login on {target} is not root, and cannot use sudo without a password",
            "log in as root (ssh=root@ADDRESS), or add `USER ALL=(ALL) NOPASSWD: ALL` with visudo",
        )
    if not (python := re.search(r"^python=(.+)", result.stdout, re.MULTILINE)):
        raise Refused(
            f"{target} has no python3 of version 3.10 or later", "there, run: apt-get install -y python3"
        )
    return replace(connection, sudo="root" not in has, python=python[1])


def _unreachable(host: HostRef, stderr: str) -> Refused:
    name = host.ssh.removeprefix("ssh://").rpartition("@")[2]
    hint = (
        "tell ssh where it is, in ~/.ssh/config:\n"
        f"  Host {name}\n    HostName ADDRESS\n    User root\n"
        f"or name the target: {hints.command('deploy', host.file, ssh='root@ADDRESS')}"
    )
    if "Host key verification failed" in stderr:
        hint = f"run `ssh {host.ssh}` once, and check its host key"
    elif "Permission denied" in stderr:
        hint = f"install your key with `ssh-copy-id {host.ssh}`, or {hint}"
    return Refused(f"the SSH target {host.ssh} does not answer", hint, tail(stderr, 5))
