"""Deploys that must stop before they touch the host."""

import socket

import pytest

from tests.support.cli import sglrig
from tests.support.sandbox import ROUTER_PORT, sh, shown

pytestmark = pytest.mark.slow


def refused(*words):
    look = "find /etc /opt /var/lib -maxdepth 3 -printf '%p %T@\\n' | sort"
    before = sh(look)
    said = sglrig("deploy", *words, expect=2)
    assert sh(look) == before
    return said


def test_a_target_that_does_not_answer_gets_the_ssh_config_lines(sandbox):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        said = refused("sandbox", "--ssh", f"ssh://root@127.0.0.1:{deaf.getsockname()[1]}")
    for part in ("does not answer", "~/.ssh/config", "HostName", "--ssh root@ADDRESS"):
        assert part in said


def test_a_proxmox_hypervisor_is_refused(sandbox):
    sh("mkdir /etc/pve")
    try:
        assert "is a Proxmox hypervisor" in refused("sandbox")
    finally:
        sh("rmdir /etc/pve")


def test_kpro5_stops_on_a_host_without_its_cards(sandbox):
    assert "the cards are missing" in refused("kpro5", "--ssh", "sandbox")


def test_weights_must_be_readable_by_the_service_user(sandbox, host_file):
    sh("install -D -m600 /dev/null /srv/weights/config.json")
    path = host_file("sandbox", model="/srv/weights")
    assert "sglrig cannot read the weights: /srv/weights/config.json: Permission denied" in refused(path)
    sh("chmod -R a+rX /srv/weights")
    assert "can take this deploy" in sglrig("preflight", path)


@pytest.mark.parametrize("folder", ["/tmp/weights", "/var/tmp/weights"])
def test_weights_that_the_workers_sandbox_hides_are_refused(sandbox, host_file, folder):
    sh(f"install -D -m644 /dev/null {folder}/config.json")
    said = refused(host_file("sandbox", model=folder))
    assert f"cannot read the weights: {folder}" in said
    assert "PrivateTmp" in said


def test_a_cache_that_the_workers_sandbox_makes_read_only_is_refused(sandbox, host_file):
    sh("install -d -m777 /home/cache /srv/cache")
    said = refused(host_file("sandbox", env={"HF_HOME": "/home/cache"}))
    assert "cannot write the cache /home/cache: Read-only file system" in said
    assert "can take this deploy" in sglrig("preflight", host_file("sandbox", env={"HF_HOME": "/srv/cache"}))


def test_weights_in_a_home_that_others_may_not_enter_are_readable_as_they_are(sandbox, host_file):
    folder = "/root/my weights: 100% $HOME"
    sh(f"install -D -m644 /dev/null '{folder}/config.json'")
    assert "can take this deploy" in sglrig("preflight", host_file("sandbox", model=folder))
    assert sh("stat -c %a /root") == "700\n"


def test_a_hand_made_unit_on_the_routers_port_is_named_and_left_running(hand_made):
    pid = shown(hand_made, "MainPID")
    said = refused("sandbox")
    assert f"port {ROUTER_PORT} is held by python3 (pid {pid}, unit {hand_made})" in said
    assert f"replaces: [{hand_made}]" in said
    assert shown(hand_made, "MainPID") == pid
