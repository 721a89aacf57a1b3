"""Two workers in one role, under load, on a host that reaches no registry."""

import re

import pytest

from tests.support.cli import sglrig
from tests.support.drills import restarted_since, runs, serves
from tests.support.lab import new_host
from tests.support.load import load, tunnel

pytestmark = pytest.mark.drill

TWO = [{"role": "both"}, {"role": "both"}]


@pytest.fixture(scope="module")
def host(network):
    # By default, requests that begin with the same text all go to one worker.
    with new_host("rolling", network["a"], workers=TWO, router={"args": {"policy": "round_robin"}}) as host:
        sglrig("deploy", host.file)
        yield host


@pytest.fixture
def nothing_lost(host):
    with tunnel(host.plan) as address, load(address) as tally:
        yield
    assert (tally.lost, tally.whole > 0) == ([], True)


def test_check_shows_the_difference_and_changes_nothing(host):
    assert "would change nothing" in sglrig("deploy", host.file, "--check")
    before = runs(host)
    host.edit(args={"max-running-requests": 32})
    said = sglrig("deploy", host.file, "--check")
    assert '+    "--max-running-requests" "32"' in said
    assert "would replace one at a time: sglrig-worker-0.service sglrig-worker-1.service" in said
    assert restarted_since(host, before) == []


@pytest.mark.usefixtures("nothing_lost")
def test_a_bad_flag_is_caught_while_the_old_release_serves(host):
    before = runs(host)
    host.edit(args={"max-runing-requests": 32})
    said = sglrig("deploy", host.file, expect=1)
    assert "unrecognized arguments: --max-runing-requests" in said
    assert restarted_since(host, before) == []


@pytest.mark.usefixtures("nothing_lost")
def test_the_workers_roll_and_no_request_is_lost(host):
    before = runs(host)
    host.edit(args={"max-running-requests": 32})
    assert "Deployed release" in sglrig("deploy", host.file)
    assert restarted_since(host, before) == ["worker-0", "worker-1"]


@pytest.mark.usefixtures("nothing_lost")
def test_a_worker_that_cannot_start_ends_the_roll_and_no_request_is_lost(host):
    before = runs(host)
    host.edit(env={"SGLANG_EXTERNAL_MODEL_PACKAGE": "no_such_package"})
    said = sglrig("deploy", host.file, expect=1)
    host.edit(env={})
    assert "worker-0 died" in said
    assert "is back (verified)" in said
    assert restarted_since(host, before) == ["worker-0"]


def test_a_worker_that_leaves_is_removed_after_its_streams_have_drained(host):
    before = runs(host)
    host.edit(workers=TWO[:1])
    with tunnel(host.plan) as address, load(address, clients=8, length=10_000, requests=8) as tally:
        sglrig("deploy", host.file)
    assert (tally.lost, tally.whole) == ([], 8)
    assert re.search("Draining [1-8] requests", host.sh("journalctl -u sglrig-worker-1"))
    assert "worker-1" not in host.sh("ls /etc/systemd/system; nft list tables")
    assert restarted_since(host, before) == ["router"]
    assert serves(host)


@pytest.mark.usefixtures("nothing_lost")
def test_a_new_flag_restarts_the_router_and_no_request_is_lost(host):
    before = runs(host)
    host.edit(router={"args": {"policy": "random"}})
    sglrig("deploy", host.file)
    assert restarted_since(host, before) == ["router"]


@pytest.mark.usefixtures("nothing_lost")
def test_a_new_worker_restarts_the_router_and_no_request_is_lost(host):
    host.edit(workers=TWO)
    before = runs(host)
    sglrig("deploy", host.file)
    assert restarted_since(host, before) == ["worker-1", "router"]
