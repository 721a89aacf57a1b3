"""Prefill and the router on one host, decode on another."""

import re
from contextlib import ExitStack

import pytest

from tests.support.cli import sglrig
from tests.support.drills import canary, from_within, listening, reachable, status
from tests.support.health import inside
from tests.support.lab import ADDRESSES, new_host
from tests.support.load import load, tunnel
from tests.support.owner import owner_listening
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

ASK = """
import sys, urllib.request as web
try:
    print(web.build_opener(web.ProxyHandler({})).open(sys.argv[1], timeout=10).status)
except web.HTTPError as error:
    print(error.code)
"""


def workers(other, address=ADDRESSES["b"]):
    return [{"role": "prefill"}, {"role": "decode", "ssh": other.plan.ssh, "address": address}]


@pytest.fixture(scope="module")
def other(network):
    with new_host("second", network["b"]) as host:
        yield host


@pytest.fixture(scope="module")
def host(network, other):
    with new_host("first", network["a"], address=ADDRESSES["a"], workers=workers(other, "10.77.0.9")) as host:
        assert "sandbox:second: the host has no address 10.77.0.9" in sglrig("preflight", host.file, expect=2)
        host.edit(workers=workers(other))
        sglrig("deploy", host.file)
        yield host


def test_the_transfer_crosses_the_network(host, other):
    """Decode answers only from what has arrived."""
    with tunnel(host.plan) as address, load(address, clients=8) as tally:
        eventually(lambda: tally.whole + len(tally.lost) >= 24)
    assert tally.lost == []
    assert (other.shown("decode-0", "ActiveState"), host.shown("decode-0", "LoadState")) == (
        "active",
        "not-found",
    )
    assert "/v1/chat/completions" in sglrig("logs", host.file, "decode", "--lines=1000")
    eventually(lambda: status(host)["ok"] and canary(other))
    assert "Nothing changed" in sglrig("deploy", host.file)


def test_a_stop_and_a_start_reach_both_hosts(host, other):
    sglrig("stop", host.file)
    other.sandbox.halt()
    other.sandbox.up()
    assert (host.shown("prefill-0", "ActiveState"), other.shown("decode-0", "ActiveState")) == (
        "inactive",
    ) * 2
    assert "PASS  tool call" in sglrig("start", host.file)
    assert other.sh("systemctl is-enabled sglrig.target").strip() == "enabled"
    assert "sandbox:second:/opt/sglrig/runtimes/" in sglrig("prune", host.file)


def test_each_host_is_open_to_the_other_and_closed_to_a_third(host, other, network):
    assert host.plan.workers[1].port in reachable(network["a"], ADDRESSES["b"], other)
    assert reachable(network["outside"], ADDRESSES["a"], host) == []
    assert reachable(network["outside"], ADDRESSES["b"], other) == []


def test_a_worker_does_not_run_unless_its_ports_are_closed(host, other, network):
    other.sh("mv /usr/sbin/nft /usr/sbin/kept && ln -s /bin/false /usr/sbin/nft && kept flush ruleset")
    try:
        eventually(lambda: "nftables cannot close the ports of decode-0" in other.sh("journalctl -n 99"))
        assert other.shown("decode-0", "ActiveState") != "active"
        assert host.plan.workers[1].port not in listening(other)
        assert "nftables cannot run here" in sglrig("deploy", host.file, expect=2)
    finally:
        other.sh("mv /usr/sbin/kept /usr/sbin/nft")
    eventually(lambda: status(host)["ok"], seconds=400)


def test_a_worker_refuses_a_stranger_even_while_the_firewall_is_reloaded(host, other, network):
    other.sh("systemctl stop sglrig-canary.timer sglrig-canary && nft flush ruleset")
    try:
        assert from_within(network["outside"], ASK, f"{host.plan.workers[1].url}/health") == 403
    finally:
        other.sh("systemctl start sglrig-canary.timer sglrig-canary")


def test_a_frozen_worker_on_the_other_host_is_named_and_left_alone_if_asked(host, other):
    host.edit(canary={"restart": False})
    sglrig("deploy", host.file)
    run, pid = other.shown("decode-0", "InvocationID"), other.shown("decode-0", "MainPID")
    other.sh(f"kill -STOP {pid}")
    try:
        eventually(lambda: "decode-0: it is frozen" in str(status(host)["problems"]), seconds=200)
    finally:
        other.sh(f"kill -CONT {pid}")
    eventually(lambda: status(host)["ok"], seconds=200)
    assert other.shown("decode-0", "InvocationID") == run


@pytest.fixture(scope="module")
def owner(network):
    with ExitStack() as stack:
        with inside(network["a"]):
            server = stack.enter_context(owner_listening())
        yield server


def test_a_hung_transfer_restarts_decode_alone_and_the_main_machine_tells_the_owner(host, other, owner):
    host.edit(notify=[owner.notify], canary={"restart": True})
    sglrig("deploy", host.file)
    prefill, decode = host.shown("prefill-0", "InvocationID"), other.shown("decode-0", "InvocationID")
    ports = [str(port) for port in listening(other) if port - host.plan.workers[1].port in range(50, 100)]
    chain = f"type filter hook input priority 0; tcp dport {{ {','.join(ports)} }} drop;"
    other.sh(f"nft 'table inet hang {{ chain c {{ {chain} }}; }}'")
    try:
        eventually(lambda: other.shown("decode-0", "InvocationID") != decode, seconds=400)
    finally:
        other.sh("nft delete table inet hang")
    eventually(lambda: status(host)["ok"], seconds=400)
    assert host.shown("prefill-0", "InvocationID") == prefill
    eventually(lambda: len(owner.titles) > 2)
    assert owner.titles[1:] == [
        "the KV transfer of decode-0 hangs",
        "over: the KV transfer of decode-0 hangs",
    ]
    assert re.search("sglrig has killed decode-0|will restart it", owner.messages[1]["message"])


def test_two_models_on_two_machines_both_answer(host, other):
    second = {"role": "both", "ssh": other.plan.ssh, "address": ADDRESSES["b"], "profile": "demo"}
    host.edit(workers=[{"role": "both"}, second | {"args": {"served-model-name": "second"}}])
    assert sglrig("deploy", host.file).count("PASS  tool call") == 2


def test_a_host_that_leaves_the_file_loses_its_services(host, other):
    host.edit(workers=[{"role": "both"}])
    sglrig("deploy", host.file)
    assert other.sh("find /etc/systemd/system -name 'sglrig*'; pgrep --uid sglrig; nft list tables") == ""


def test_a_host_that_has_died_can_be_dropped_and_is_cleaned_up_when_it_returns(host, other, owner):
    sglrig("rollback", host.file)
    other.sandbox.halt()
    eventually(lambda: owner.titles[-1] == "worker-1 is down", seconds=200)
    assert "so sandbox:second keeps its services" in sglrig("deploy", host.file)
    eventually(lambda: status(host)["ok"])
    other.sandbox.up()
    sglrig("remove", "--yes", host.file, "--ssh", other.plan.ssh)
    assert other.sh("find /etc/systemd/system -name 'sglrig*'; pgrep --uid sglrig || true") == ""
