"""Deploys that fail, are killed or are cut off, on a host that reaches no registry."""

import os
import signal
import subprocess

import pytest

from sglrig.host.state import Release
from tests.support.cli import CHECKOUT, SGLRIG, sglrig
from tests.support.drills import canary, restarted_since, runs, serves, status
from tests.support.lab import new_host
from tests.support.load import load, tunnel
from tests.support.running import running
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

PORT = 31000
# It starts, looks healthy, and answers every request with 413.
BROKEN = {"port": PORT, "args": {"max-payload-size": 10}}


@pytest.fixture(scope="module")
def host(network):
    with new_host("releases", network["a"], workers=[{"role": "both"}]) as host:
        assert "has no earlier release" in sglrig("rollback", host.file, expect=2)
        sglrig("deploy", host.file)
        yield host


def marked(mark):
    return {"port": PORT, "env": {"MARK": mark}}


def router_unit(host):
    return host.sh("cat /etc/systemd/system/sglrig-router.service")


def settles(host):
    eventually(lambda: host.sh("find /opt/sglrig -maxdepth 1 -name pending.json") == "", seconds=400)
    eventually(lambda: serves(host), seconds=400)


def test_rollback_needs_no_network_and_can_be_undone(host):
    first = status(host)["release"]
    host.edit(router=marked("second"))
    sglrig("deploy", host.file)
    second, before = Release.of(host.plan).id, runs(host)
    for wanted, other in ((first, second), (second, first)):
        assert f"Rolled back to release {wanted}" in sglrig("rollback", host.file)
        assert (status(host)["release"], status(host)["previous"]) == (wanted, other)
    assert restarted_since(host, before) == ["router"]


def test_of_two_deploys_at_once_one_is_refused(host):
    host.edit(router=marked("first"))
    with running("deploy", host.file, until="ok  Check") as first:
        assert f"(pid {first.pid})" in sglrig("deploy", host.file, expect=2)
        assert first.wait(600) == 0


@pytest.mark.parametrize(
    "step", ["ok  Check", "ok  Parse", "ok  Arm", "writing", "ok  Start", "ok  Wait", "ok  Ask"]
)
def test_a_killed_deploy_leaves_a_release_serving_and_the_next_one_finishes(host, step):
    """Up to its smoke test, the killed one is broken: only the host itself can then roll back."""
    good = router_unit(host)
    host.edit(router=marked(step) if step == "ok  Ask" else BROKEN)
    with tunnel(host.plan) as address, load(address, clients=1):
        with running("deploy", host.file, until="ok  Parse" if step == "writing" else step) as deploy:
            if step == "writing":
                eventually(
                    lambda: host.shown("router", "ActiveState") != "active" or router_unit(host) != good
                )
            deploy.kill()
        settles(host)
    host.edit(router=marked(step))
    sglrig("deploy", host.file)
    assert status(host)["release"] == Release.of(host.plan).id


def test_a_deploy_whose_ssh_goes_silent_is_undone_and_then_touches_nothing(host):
    good = router_unit(host)
    host.edit(router=BROKEN)
    with running("deploy", host.file, until="ok  Start") as deploy:
        session = host.sh("ps -o ppid= -p $(pgrep -of 'python3 -I -B -[c]')").strip()
        host.sh(f"kill -STOP {session}")
        settles(host)
        before = runs(host)
        assert deploy.wait(400) == 1
        assert "was lost" in deploy.stdout.read()
    host.sh(f"kill -KILL {session}")
    assert (router_unit(host), restarted_since(host, before)) == (good, [])


def test_a_power_cut_in_a_deploy_brings_the_old_release_back(host):
    good = router_unit(host)
    host.edit(router=BROKEN)
    with running("deploy", host.file, until="ok  Start") as deploy:
        deploy.send_signal(signal.SIGSTOP)
        host.sandbox.halt()
        deploy.kill()
    host.sandbox.up()
    assert host.shown("worker-0", "ActiveState") == "activating"  # until the weights have loaded
    settles(host)
    assert router_unit(host) == good
    eventually(lambda: host.shown("worker-0", "ActiveState") == "active")


def test_a_release_that_does_not_think_is_seen_by_the_canary_and_gives_way_with_the_diagnosis(host):
    good = status(host)["release"]
    host.edit(router=marked("ok  Ask"), env={"SGLANG_DEFAULT_THINKING": 0})
    with running("deploy", host.file, until="ok  Wait") as deploy:
        deploy.send_signal(signal.SIGSTOP)  # for less than the lock's patience
        try:
            eventually(lambda: canary(host).get("checks", {}).get("thinking"), seconds=40)
        finally:
            deploy.send_signal(signal.SIGCONT)
        said = deploy.stdout.read()
        assert deploy.wait() == 1
    host.edit(env={})
    assert "error: thinking is never turned on" in said
    assert f"release {good} is back (verified)" in said


def test_the_kernels_tests_run_on_the_host_between_a_stop_and_a_start(host):
    before = runs(host)
    said = sglrig("gpu-test", host.file, "--rehearse", env=os.environ)
    assert ("PASS  kernels, on the CPU" in said, " 0 failed" in said) == (True, True)
    assert restarted_since(host, before) == ["worker-0"]


def test_killed_kernel_tests_leave_the_workers_running(host):
    argv = [SGLRIG.with_name("pytest"), "tests/gpu", f"--host={host.file}", "--rehearse", "-k", "kernels"]
    with subprocess.Popen(argv, cwd=CHECKOUT, stdout=subprocess.DEVNULL) as tests:
        try:
            eventually(lambda: host.sh("systemctl list-units --no-legend 'sglrig-test-*'"))
        finally:
            tests.kill()
    assert host.shown("worker-0", "ActiveState") == "inactive"
    settles(host)
    assert host.sh("systemctl list-units --no-legend 'sglrig-test-*'") == ""


def test_status_sees_a_patched_file_that_was_changed(host):
    path = "/opt/sglrig/runtimes/*/lib/*/site-packages/sglang/srt/entrypoints/openai/protocol.py"
    assert status(host)["patches"] == "intact"
    host.sh(f"sed -i '1i # mine' {path}")
    assert (status(host)["patches"], status(host)["ok"]) == ("changed", False)
