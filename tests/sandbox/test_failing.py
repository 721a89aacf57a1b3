"""Deploys that get as far as stopping a unit, and must leave the host as it was."""

import signal

import pytest

from tests.support.cli import sglrig
from tests.support.running import running
from tests.support.sandbox import assert_hand_made_unit_serves, sh, shown
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill


@pytest.fixture
def doomed(host_file, hand_made):
    """Python refuses this variable, so the parser cannot run, and each worker dies as it starts."""
    return host_file("sandbox", env={"PYTHONHASHSEED": "bogus"}, replaces=[hand_made])


def test_an_interrupted_build_leaves_nothing_running(doomed):
    with running("deploy", doomed, until="Check sandbox") as deploy:
        eventually(lambda: sh("systemctl list-units --no-legend 'sglrig-build-*'"))
        deploy.send_signal(signal.SIGINT)
        assert deploy.wait(120) == 130
    assert (
        sh("systemctl list-units --no-legend 'sglrig*'; find /opt/sglrig -maxdepth 3 -name .complete") == ""
    )
    assert_hand_made_unit_serves()


def test_a_worker_that_dies_shows_its_journal_and_the_replaced_unit_returns(
    installed, doomed, hand_made, tmp_path
):
    pid = shown(hand_made, "MainPID")
    said = sglrig("deploy", "host.yml", program=installed, cwd=tmp_path, expect=1)
    assert "died on sandbox" in said
    assert "| Fatal Python error: config_init_hash_seed: PYTHONHASHSEED" in said
    assert "PLAY" not in said
    assert_hand_made_unit_serves()
    assert shown(hand_made, "MainPID") != pid
    assert "no deploy has finished" in sglrig("status", doomed, expect=1)
    assert "PYTHONHASHSEED" in sglrig("logs", doomed, "decode")


def test_an_interrupted_deploy_rolls_back(doomed, hand_made):
    with running("deploy", doomed, until="Check sandbox") as deploy:
        eventually(lambda: shown(hand_made, "ActiveState") == "inactive", seconds=600)
        deploy.send_signal(signal.SIGTERM)
        assert deploy.wait(120) == 143
        assert "Rolling back: interrupted" in deploy.stdout.read()
    assert_hand_made_unit_serves()


def test_remove_deletes_only_what_is_sglrigs(doomed):
    sh("mkdir -p /opt/sglrig/runtimes/any && touch /opt/sglrig/notes.txt")
    sglrig("remove", "--yes", doomed)
    assert sh("ls -A /opt/sglrig && rm -r /opt/sglrig") == "notes.txt\n"
    assert "sglrig is not on sandbox" in sglrig("remove", "--yes", doomed)
    assert_hand_made_unit_serves()
