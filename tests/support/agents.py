"""Real coding agents from npm, run where there is no network but loopback."""

import os
import shutil
import subprocess

import pytest

from sglrig.base.apt import install_packages
from sglrig.base.paths import cache_dir
from tests.support.recorder import recording

# Each maker's build for this platform, which needs no install script.
PROGRAMS = {
    "opencode": ("opencode-linux-x64-baseline@1.19.5", "opencode-linux-x64-baseline/bin/opencode"),
    "codex": ("@openai/codex@0.177.3", "@openai/codex-linux-x64/vendor/*/bin/codex"),
    "claude": ("@anthropic-ai/claude-code-linux-x64@2.1.358", "@anthropic-ai/claude-code-linux-x64/claude"),
}
# The router's port is carried into the namespace over a Unix socket, and nothing else is.
_INSIDE = """
ip link set lo up
[ "$(ip -o link show up | wc -l)" = 1 ] || exit 99
socat TCP-LISTEN:$PORT,bind=127.0.0.1,fork,reuseaddr UNIX-CONNECT:proxy &
until ss -Hltn | grep -q :$PORT; do sleep 0.1; done
"""


def needs(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {program}")


def agent(name):
    package, path = PROGRAMS[name]
    folder = cache_dir() / "packages" / package.replace("/", "-")
    if not (folder / "complete").exists():
        needs("npm")
        subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", folder, package], check=True)
        (folder / "complete").touch()
    return next(folder.glob(f"node_modules/{path}"))


def in_a_namespace(script, home, port, seconds=120, **variables):
    """Runs a shell script in `home`, and returns its result and requests. All that it starts ends with it."""
    tools = {"socat": "socat", "ip": "iproute2", "rg": "ripgrep"}
    install_packages([package for program, package in tools.items() if not shutil.which(program)])
    env = {"PATH": os.environ["PATH"], "HOME": home, "PORT": str(port)} | variables
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    with recording(home / "proxy", port) as recorded:
        ended = subprocess.run(
            [*unshare, "sh", "-c", _INSIDE + script],
            cwd=home,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds,
        )
    return ended, recorded
