"""What makes one sandbox's files differ from the image: its keys, and its way to the registries."""

import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

from uv import find_uv_bin

from sglrig.plan.model import LOOPBACK, SANDBOX

# The sandbox reaches packages as this machine does.
_AUTHORITIES = "etc/ssl/certs/ca-certificates.crt"
_FROM_THIS_MACHINE = ("etc/resolv.conf", _AUTHORITIES)
_HUB_SETTINGS = ("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
_LOCAL_AUTHORITIES = "usr/local/share/ca-certificates"


def lay_out(folder: Path, image: Path) -> None:
    """Lays out a new sandbox's disk.

    `changes` lies over the image. `opt` is mounted whole, because an overlay would copy a linked file.
    """
    folder.mkdir(mode=0o700, parents=True)
    for name in ("changes", "work", "root", "opt"):
        (folder / name).mkdir()
        (folder / name).chmod(0o755)
    (folder / "image").symlink_to(image)
    for name in _FROM_THIS_MACHINE:
        _write(folder, name, Path("/", name).read_text("utf-8"))
    for certificate in Path("/", _LOCAL_AUTHORITIES).glob("*.crt"):
        _write(folder, f"{_LOCAL_AUTHORITIES}/{certificate.name}", certificate.read_text("utf-8"))
    hub = [f"{name}={os.environ[name]}\n" for name in _HUB_SETTINGS if name in os.environ]
    _write(folder, "etc/environment", "".join([f"SSL_CERT_FILE=/{_AUTHORITIES}\n", *hub]))
    _share_uv_cache(folder)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    _write(folder, "root/.ssh/authorized_keys", (folder / "key.pub").read_text())
    (folder / "changes/root").chmod(0o700)  # as on a real host
    (folder / "known_hosts").write_text(
        f"{SANDBOX} {(image / 'etc/ssh/ssh_host_ed25519_key.pub').read_text()}"
    )


def choose_ssh_port(folder: Path, entry: list[str]) -> None:
    """Picks a free port for sshd.

    `entry` is the command that enters its network, if it has one of its own.
    """
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    _write(
        folder,
        "etc/ssh/sshd_config.d/sandbox.conf",
        f"ListenAddress {LOOPBACK}:{port}\nPasswordAuthentication no\n",
    )
    quoted = str(folder).replace("%", "%%")
    (folder / "ssh_config").write_text(
        f"HostName {LOOPBACK}\nPort {port}\nUser root\n"
        f'IdentityFile "{quoted}/key"\nIdentitiesOnly yes\n'
        f'HostKeyAlias {SANDBOX}\nUserKnownHostsFile "{quoted}/known_hosts"\nStrictHostKeyChecking yes\n'
        + f"ProxyCommand {shlex.join(entry)} socat - TCP:%h:%p,nodelay\n"
        * bool(entry)
    )


def _share_uv_cache(folder: Path) -> None:
    """Hard-links this machine's uv cache, so a runtime needs no second download and no second 10 GB."""
    cache = subprocess.run([find_uv_bin(), "cache", "dir"], capture_output=True, text=True, check=True).stdout
    if subprocess.run(
        ["cp", "-al", f"{cache.strip()}/.", folder / "opt/uv-cache"], capture_output=True
    ).returncode:
        shutil.rmtree(folder / "opt/uv-cache", ignore_errors=True)  # no cache yet, or on another disk
    _write(folder, "etc/uv/uv.toml", 'cache-dir = "/opt/uv-cache"\n')


def _write(folder: Path, name: str, text: str) -> None:
    path = folder / "changes" / name
    # An overlay shows the upper folder's mode, so this machine's umask must not get into it.
    subprocess.run(["install", "-D", "-m644", "/dev/stdin", path], input=text, text=True, check=True)
