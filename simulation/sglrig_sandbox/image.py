"""The Debian root that every sandbox starts from. It is built once and never changed."""

import fcntl
import shutil
from pathlib import Path

from sglrig.base.apt import install_packages
from sglrig.base.paths import cache_dir
from sglrig.base.processes import run_step

SUITE = "bookworm"
# About what a Proxmox container's template has. A deploy must bring all else itself.
PACKAGES = "systemd-sysv,dbus,openssh-server,python3,python3-apt,ca-certificates,procps,sudo"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

_SHARE_THE_KERNEL = (
    "systemd-sysctl.service",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-random-seed.service",
    "systemd-remount-fs.service",
    "systemd-pstore.service",
    "systemd-journald-audit.socket",
    "proc-sys-fs-binfmt_misc.automount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "sys-fs-fuse-connections.mount",
    "dev-hugepages.mount",
    "e2scrub_reap.service",
    "console-getty.service",
    "getty.target",
)
_USE_THE_NETWORK = (
    "systemd-networkd.service",
    "systemd-resolved.service",
    "systemd-timesyncd.service",
    "timers.target",
)


def image() -> Path:
    folder = cache_dir() / "images" / SUITE
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _build(folder.with_suffix(".partial")).rename(folder)
    return folder


def _build(root: Path) -> Path:
    present = {"debootstrap": shutil.which("debootstrap"), "debian-archive-keyring": KEYRING.exists()}
    install_packages([package for package, found in present.items() if not found])
    if root.exists():
        shutil.rmtree(root)
    # In namespaces of its own, debootstrap leaves no mount and no process behind when it is stopped.
    argv = ["unshare", "--mount", "--pid", "--kill-child", "debootstrap", "--variant=minbase"]
    argv += [f"--include={PACKAGES}", f"--keyring={KEYRING}", SUITE, str(root)]
    run_step("Build the sandbox's Debian root (once)", argv, cache_dir() / "logs" / "debootstrap.log")
    for unit in _SHARE_THE_KERNEL + _USE_THE_NETWORK:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    (root / "etc/hostname").write_text("sandbox\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost sandbox\n")
    return root
