"""The real probe on this machine, with a script in the place of nvidia-smi."""

import os
import socket

import pytest

from sglrig.agent.probe.facts import Facts, Gpu, Gpus, Holder, System, Unit
from sglrig.host.preflight.machine import PLATFORM, deploy_problems, deploy_warnings, run_problems
from sglrig.host.preflight.survey import survey
from sglrig.host.remote.connection import Connection
from sglrig.plan import make_plan

A6000 = "NVIDIA RTX A6000, 49140, 2"


def text(problems):
    return "\n".join(map(str, problems))


@pytest.fixture
def look(tmp_path, monkeypatch, host_file):
    def look(cards=(A6000, A6000), apps="", script=None, port=29871, **changes):
        rows = "\n".join(f"{index}, GPU-{index}, {card}" for index, card in enumerate(cards))
        script = script or f"case $1 in --query-gpu=*) echo '{rows}';; *) echo '{apps}';; esac"
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        plan = make_plan(host_file("kpro5", base_port=29000, router={"port": port}, **changes)).on("")
        return text(run_problems(plan, survey(Connection(), plan, reader=None)))

    return look


def test_the_right_idle_cards_pass(look):
    assert look() == ""


def test_a_busy_card_that_the_plan_does_not_use_is_no_problem(look):
    assert look(cards=[A6000] * 3, apps=f"GPU-2, {os.getpid()}") == ""


def test_a_missing_card_is_named(look):
    assert "the host has no card 1" in look(cards=[A6000])


@pytest.mark.parametrize("other", ["NVIDIA RTX 6000 Ada Generation, 49140", "NVIDIA RTX A6000, 24000"])
def test_another_card_is_named(look, other):
    said = look(cards=[A6000, f"{other}, 2"])
    assert "the cards differ" in said
    assert f"1: {other} MiB" in said


def test_a_card_that_sglrig_does_not_know_is_printed_as_the_host_file_takes_it(look):
    script = (
        "case $1 in *compute_cap) echo '0, 8.9\n1, 8.9';; "
        "--query-gpu=*) echo '0, GPU-0, NVIDIA L40S, 46068, 2\n1, GPU-1, NVIDIA L40S, 46068, 2';; esac"
    )
    assert 'card: {name: "NVIDIA L40S", memory_gb: 45, sm: 89}' in look(script=script)
    assert look(script=script, card={"name": "l40s", "memory_gb": 48, "sm": 89}) == ""
    assert "the cards differ" in look(script=script, card={"name": "l40s", "memory_gb": 48, "sm": 86})


def test_a_broken_driver_is_quoted(look):
    assert "version mismatch" in look(script="echo 'Driver/library version mismatch'; exit 18")


def test_a_process_on_a_card_is_named(look):
    said = look(apps=f"GPU-1, {os.getpid()}")
    assert "card 1 is held by" in said
    assert f"pid {os.getpid()}" in said


def test_a_card_filled_from_outside_the_container_is_held(look):
    assert "card 0 is held by a process that cannot be seen" in look(cards=[f"{A6000}0000", A6000])


def test_a_process_on_a_port_is_named(look):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = look(port=port)
    assert f"port {port} is held by" in said
    assert f"pid {os.getpid()}" in said


def test_weights_need_a_config_and_every_file(look, tmp_path):
    assert "config.json: No such file" in look(model=str(tmp_path))
    (tmp_path / "config.json").touch()
    assert look(model=str(tmp_path)) == ""
    (tmp_path / "model.safetensors").symlink_to("unmounted")
    assert "model.safetensors: No such file" in look(model=str(tmp_path))


def occupied(cgroup, **units):
    """A host on which one process holds both cards and the router's port."""
    holders = [Holder(pid=7, command="python", cgroup=cgroup)]
    cards = [Gpu(index=index, name="NVIDIA RTX A6000", memory_mib=49140, holders=holders) for index in (0, 1)]
    names = ("sglrig.target", "sglrig-worker-0.service", "sglrig-router.service", "old.service")
    return Facts(
        system=System(platform=PLATFORM),
        gpus=Gpus(cards=cards),
        ports={30000: holders},
        units=dict.fromkeys(names, Unit()) | units,
    )


@pytest.mark.parametrize(
    ("cgroup", "hint"),
    [
        ("/system.slice/old.service", "put `replaces: [old.service]` in"),
        ("/user.slice/user-0.slice/session-4.scope", "stop it yourself"),
        ("/system.slice/ssh.service", "stop it yourself"),
        ("/user.slice/user@1000.service/app.slice/old.service", "systemctl --user disable --now old.service"),
    ],
)
def test_the_way_out_depends_on_what_started_the_holder(cgroup, hint):
    (problem,) = deploy_problems(make_plan("kpro5").on(""), occupied(cgroup))
    assert problem.message.startswith("port 30000, card 0, card 1 are held by python (pid 7")
    assert hint in problem.help


def test_a_replaced_unit_and_sglrigs_own_may_hold_them(host_file):
    plan = make_plan(host_file("kpro5", replaces=["old"])).on("")
    assert deploy_problems(plan, occupied("/system.slice/old.service")) == []
    own = {"sglrig-worker-0.service": Unit(load="loaded", text="written by sglrig")}
    assert deploy_problems(plan, occupied("/system.slice/sglrig-worker-0.service", **own)) == []


def test_someone_elses_unit_with_sglrigs_name_is_not_overwritten(host_file):
    facts = occupied("/system.slice/old.service", **{"sglrig-router.service": Unit(load="loaded")})
    assert "sglrig did not write" in text(
        deploy_problems(make_plan(host_file("kpro5", replaces="old")).on(""), facts)
    )


def test_a_timer_that_would_start_a_replaced_unit_gets_a_warning(host_file):
    facts = occupied("", **{"old.service": Unit(load="loaded", other_starters=["old.timer"])})
    (warning,) = deploy_warnings(make_plan(host_file("kpro5", replaces="old")).on(""), facts)
    assert warning.startswith("old.timer can start old.service again")
