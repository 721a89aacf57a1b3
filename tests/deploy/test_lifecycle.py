"""`stop`, `start` and `restart`, on the fake host."""

import os
from contextlib import suppress

import pytest

from sglrig.agent import layout
from sglrig.agent.messages import Stop
from sglrig.base.errors import Failed
from sglrig.deploy.operate.lifecycle import wait_until_free
from sglrig.deploy.operate.selection import units_named
from sglrig.deploy.transaction import observe
from sglrig.host.remote.connection import Connection
from tests.deploy.test_recovery import cut_short
from tests.support.fake_host import BROKEN, FakeHost, Killed
from tests.support.plans import PAIR, QWEN, TWO_DECODES, TWO_HOSTS, TWO_MODELS, TWO_WHOLE

HOSTS = pytest.mark.parametrize("keys", [{"workers": PAIR}, TWO_HOSTS], ids=["one host", "two hosts"])


def serving(release):
    host = FakeHost()
    host.deploy(release)
    return host


def is_stopped(host):
    only_monitors = all(set(one.running) == {"sglrig-exporter.service"} for one in host.machines.values())
    return only_monitors and observe(host).stopped


@HOSTS
def test_a_stop_holds_across_a_reboot_and_a_start_undoes_it(release, keys):
    host = serving(live := release(**keys))
    links = [dict(one.links) for one in host.machines.values()]
    taken = host.stop()
    assert "enable: sglrig-exporter.service; disable: sglrig.target" in map(str, taken)
    first = next(step for step in taken if isinstance(step, Stop))
    assert layout.ROUTER_UNIT in first.units
    assert not any("decode" in unit for unit in first.units)
    assert (is_stopped(host), host.stop()) == (True, [])
    host.controller_is_gone(reboot=True)
    assert is_stopped(host)
    host.deploy(live)
    assert (host.serves(live), observe(host).stopped, host.state.previous) == (True, False, None)
    assert [one.links for one in host.machines.values()] == links


@pytest.mark.parametrize("reboot", [False, True])
def test_a_stop_or_a_start_that_is_killed_is_whole_or_undone(release, reboot):
    host = serving(live := release(PAIR))
    for command in (FakeHost.stop, lambda host: host.deploy(live)):
        ends = set()
        for twin in cut_short(host, command, Killed):
            twin.controller_is_gone(reboot)
            ends.add((twin.serves(live), is_stopped(twin)))
        assert ends == {(True, False), (False, True)}
        command(host)


def test_a_failed_deploy_and_a_search_leave_a_stopped_host_stopped(release):
    host = serving(release(PAIR))
    host.stop()
    with suppress(Failed):
        host.deploy(release(PAIR, env={BROKEN: 1}))
    assert is_stopped(host)
    host.search([release(TWO_WHOLE)])
    assert is_stopped(host)
    host.remove()
    assert (host.machines[""].links, host.machines[""].running) == ({}, {})


@pytest.mark.parametrize(
    ("workers", "names"),
    [
        (TWO_WHOLE, ["worker-0", "worker-1", "router"]),
        (TWO_DECODES, ["decode-0", "decode-1"]),
        (TWO_WHOLE, ["worker-1"]),
    ],
)
def test_a_restart_leaves_each_role_a_registered_worker(release, workers, names):
    def each_role_serves(host):
        roles = {one.role for one, _ in host.workers() if one.name not in host.deregistered}
        assert roles == {one["role"] for one in workers}

    host = serving(live := release(workers))
    host.watchers.append(each_role_serves)
    stops = [step for step in host.restart(*names) if isinstance(step, Stop)]
    assert [unit for step in stops for unit in step.units] == [f"sglrig-{name}.service" for name in names]
    assert (host.serves(live), any(step.outage for step in stops)) == (True, False)


def test_a_worker_of_another_model_is_no_stand_by(release):
    host = serving(release([TWO_WHOLE[0], QWEN]))
    assert [step.outage for step in host.restart("worker-1") if isinstance(step, Stop)] == [True]


def test_a_name_selects_a_service_a_role_or_a_model(release):
    plan = release([*TWO_MODELS, QWEN | {"gpus": [6]}]).stack
    wanted = {"decode-0": ["decode-0"], "worker": ["worker-0", "worker-1"], "proxy": ["router"]}
    for name, services in (wanted | {plan.models[0].name: ["prefill-0", "decode-0"]}).items():
        assert units_named(plan, name) == {"": [f"sglrig-{one}.service" for one in services]}


def test_a_stop_waits_for_its_own_cards_and_names_what_still_holds_one(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\ncase $1 in --query-gpu=index,uuid*) printf '0, A, card, 9, 1\\n1, B, card, 9, 1\\n';;\n"
        f"--query-compute*) echo 'B, {os.getpid()}'\n"
        f"[ -e {tmp_path}/slow ] && rm {tmp_path}/slow && echo 'A, 1';;"
        "\nesac\nexit 0\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "slow").touch()
    wait_until_free(Connection(), [0])
    assert not (tmp_path / "slow").exists()
    with pytest.raises(Failed, match=rf"not free\n.*card 1: .*pid {os.getpid()}"):
        wait_until_free(Connection(), [0, 1], seconds=0)
