"""The first process in the sandbox's namespaces: it mounts the root, and becomes systemd."""

import os
import subprocess
import sys
from pathlib import Path

DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# The kernel and the network are this machine's, and nothing in the sandbox may reconfigure them.
DROPPED_CAPABILITIES = (
    "audit_control",
    "audit_read",
    "audit_write",
    "net_admin",
    "net_raw",
    "sys_boot",
    "sys_module",
    "sys_rawio",
    "sys_time",
    "syslog",
    "wake_alarm",
)


def boot(folder: str) -> None:
    if os.getpid() != 1:
        sys.exit("this runs only in new namespaces: use `sglrig sandbox up`")
    os.umask(0o022)
    os.chdir(folder)
    kept = ["net_admin"] * Path("network").is_symlink()  # that network is its own
    _mount("overlay", "root", "lowerdir=image,upperdir=changes,workdir=work")
    _run("mount", "--bind", "opt", "root/opt")
    os.chdir("root")
    _mount("proc", "proc")
    _run("mount", "--bind", "--read-only", "proc/sys", "proc/sys")
    _mount("sysfs", "sys", "ro")
    _mount("cgroup2", "sys/fs/cgroup")
    _mount("tmpfs", "dev", "mode=755")
    _run("cp", "--archive", *(f"/dev/{name}" for name in DEVICES), "dev")
    _mount("devpts", "dev/pts", "X-mount.mkdir,newinstance,ptmxmode=666,gid=5")
    _run("ln", "--symbolic", "pts/ptmx", "dev/ptmx")

    _run("pivot_root", ".", "mnt")
    _run("umount", "--lazy", "/mnt")
    _run("mount", "--make-rshared", "/")  # as on a real host; unshare has cut the way out to this machine
    dropped = ",".join(f"-{name}" for name in DROPPED_CAPABILITIES if name not in kept)
    argv = ["setpriv", f"--bounding-set={dropped}", "/lib/systemd/systemd", "--unit=multi-user.target"]
    os.execve("/usr/bin/setpriv", argv, {"container": "sglrig"})


def _mount(kind: str, where: str, options: str = "defaults") -> None:
    _run("mount", "--types", kind, "--options", options, kind, where)


def _run(*argv: str) -> None:
    subprocess.run(argv, check=True, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


if __name__ == "__main__":
    boot(sys.argv[1])
