"""The units and the agent under real systemd. A small server takes SGLang's place, so each test is quick."""

import pytest

from sglrig.agent import layout
from sglrig.agent.executor import converge, execute
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Commit, Desired, Goal
from sglrig.agent.probe import deployment
from sglrig.agent.probe.facts import Facts
from sglrig.agent.steps import steps
from sglrig.agent.unit_files import variables_file
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.prepare.preflight import checked
from sglrig.deploy.prepare.provision import copy_files, prepare_host, release_files
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release
from sglrig.plan import make_plan
from sglrig.plan.units.rendering import render_units
from tests.support.cli import sglrig
from tests.support.plans import in_runtime
from tests.support.sandbox import sh, shown
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

WORKER, RUNTIME = "sglrig-worker-0.service", layout.RUNTIMES / "small"
SERVER = """#!/usr/bin/python3
import http.server, os, signal, socket, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(2), sys.exit()))  # it drains
if "STUCK" in os.environ:
    signal.pause()
port = int(sys.argv[sys.argv.index("--port") + 1])
stray = socket.create_server((os.environ.get("STRAY", "127.0.0.1"), 0))
http.server.HTTPServer(("127.0.0.1", port), http.server.SimpleHTTPRequestHandler).serve_forever()
"""


def build():
    sh(f"install -D /dev/stdin {RUNTIME}/bin/sglang && ln -s /usr/bin/python3 {RUNTIME}/bin/python", SERVER)
    sh(f"touch {RUNTIME}/health {RUNTIME}/.complete")


@pytest.fixture(scope="module")
def plan(sandbox):
    plan = make_plan("sandbox")
    with Connections(plan) as connections:
        prepare_host(connections.main, Facts())
        copy_files(connections.main, release_files(plan.on(MAIN)))
    build()
    yield plan
    sglrig("remove", "--yes", "sandbox")


@pytest.fixture
def wanted(host_file):
    def wanted(**env):
        units = render_units(
            in_runtime(make_plan(host_file("sandbox", workers=[{"role": "both"}], env=env)), "small").on(MAIN)
        )
        return {MAIN: Desired({name: units[name] for name in (WORKER, layout.TARGET)})}

    return wanted


def start(plan, machines):
    with Connections(plan) as connections:
        converge(RemoteHost(connections, plan), Goal(machines))


def becomes_active():
    eventually(lambda: shown(WORKER, "ActiveState") == "active", seconds=60)


def test_restarting_or_stopping_the_target_waits_for_the_workers_to_end(plan, wanted):
    start(plan, wanted())
    becomes_active()
    pid = shown(WORKER, "MainPID")
    assert sh(f"systemctl restart sglrig.target; ps -o pid= {pid} || true") == ""
    becomes_active()
    assert sh("systemctl stop sglrig.target; pgrep --uid sglrig || true") == ""


def test_the_host_rolls_back_by_itself_when_the_lock_is_let_go(plan, wanted):
    start(plan, wanted())
    with Connections(plan, lock=True) as connections:
        host = RemoteHost(connections, plan)
        todo = steps(host.observe([]), Goal(wanted(STUCK=1), fallback=wanted()))
        execute(host, [step for step in todo if not isinstance(step, Commit)])
        assert "STUCK" in sh(f"cat {variables_file(WORKER)}")
    eventually(
        lambda: sh(f"find {layout.ROOT} {layout.UNITS} -maxdepth 2 -name '*rollback*'") == "", seconds=60
    )
    becomes_active()
    assert "STUCK" not in sh(f"cat /proc/{shown(WORKER, 'MainPID')}/environ")


def test_a_deleted_runtime_is_seen_even_after_it_was_built_again(plan, wanted):
    start(plan, wanted())
    becomes_active()
    with Connections(plan) as connections:
        seen = []
        for change in (str, lambda: sh(f"rm -r {RUNTIME}"), build):
            change()
            seen.append(Agent(connections.main).call(deployment.observe, []).units[WORKER].orphaned)
    assert seen == [False, True, True]


@pytest.mark.drill
def test_a_start_that_makes_no_progress_is_ended_and_tried_again(plan, wanted):
    start(plan, wanted(STUCK=1, SGLRIG_STALL_SECONDS=1))
    eventually(lambda: shown(WORKER, "NRestarts") != "0", seconds=90)
    assert "the start has stalled at 'import SGLang'" in sh(f"journalctl -u {WORKER}")


def test_a_worker_that_listens_beyond_loopback_does_not_start_without_a_firewall(plan, wanted):
    start(plan, wanted(STRAY="0.0.0.0"))
    eventually(lambda: "listens beyond loopback" in sh(f"journalctl -u {WORKER}"), seconds=60)
    assert shown(WORKER, "ActiveState") != "active"


@pytest.mark.drill
def test_a_stale_apt_source_fails_nothing_and_the_owners_prometheus_is_left_alone(plan, host_file, capsys):
    unit = "[Service]\nExecStart=/usr/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
    sh("cat > /lib/systemd/system/prometheus.service && systemctl enable --now prometheus", unit)
    sh("echo 'deb file:/nowhere gone main' > /etc/apt/sources.list.d/stale.list")
    pid, watched = (
        shown("prometheus", "MainPID"),
        make_plan(host_file("sandbox", monitoring={"prometheus": True})),
    )
    try:
        with Connections(plan) as connections:
            prepare_host(connections.main, checked(connections, Release.of(watched))[MAIN])
            assert checked(connections, Release.of(watched))[MAIN].missing_packages == []
        assert "warning: this task failed on sandbox: Update the lists" in capsys.readouterr().err
        assert (shown("prometheus", "MainPID"), shown("prometheus", "UnitFileState")) == (pid, "enabled")
        assert sh("cat /lib/systemd/system/prometheus.service") == unit
        assert "version" in sh(f"runuser -u sglrig -- {layout.UNPACKED}/usr/bin/prometheus --version 2>&1")
    finally:
        sh("systemctl disable --now prometheus; rm /lib/systemd/system/prometheus.service")
        sh("rm /etc/apt/sources.list.d/stale.list")
