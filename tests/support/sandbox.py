"""Looks at the sandbox host as its owner would, over plain ssh."""

import socket
import subprocess

from sglrig.plan import make_plan
from sglrig_sandbox.machine import Sandbox
from tests.support.waiting import eventually

ROUTER_PORT = make_plan("sandbox").router.port
HAND_MADE = "old-router.service"
HAND_MADE_TEXT = f"""\
[Service]
ExecStart=/usr/bin/python3 -m http.server --bind 127.0.0.1 --directory /srv {ROUTER_PORT}

[Install]
WantedBy=multi-user.target
"""

BY_SUDO = "admin@sandbox"


def sh(command, stdin="", seconds=300):
    argv = ["ssh", *Sandbox().ssh_options(), "sandbox", command]
    return subprocess.check_output(argv, input=stdin, text=True, timeout=seconds)


def shown(unit, name):
    return sh(f"systemctl show --value --property={name} {unit}").strip()


def listener():
    """Waits until something listens on the router's port."""

    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ROUTER_PORT)) == 0

    eventually(accepts)


def assert_hand_made_unit_serves():
    listener()
    assert (shown(HAND_MADE, "ActiveState"), shown(HAND_MADE, "UnitFileState")) == ("active", "enabled")
    assert sh(f"cat /etc/systemd/system/{HAND_MADE}") == HAND_MADE_TEXT
    assert sh("find /etc/systemd/system -name 'sglrig*' ! -type d") == ""


def add_admin():
    sh(
        "id admin || useradd -m -p '*' admin; cp -r /root/.ssh /home/admin && chown -R admin /home/admin"
        " && echo 'admin ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/admin"
    )
