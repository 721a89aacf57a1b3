import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sglrig.base.paths import HOSTS
from sglrig.plan import make_plan
from sglrig.plan.files import shipped_profiles
from sglrig.plan.units import launch
from tests.support.cli import sglrig
from tests.support.plans import flag, pair


def test_kpro5_is_one_tp2_worker_in_its_container():
    plan = make_plan("kpro5")
    worker, router = plan.services
    assert (plan.ssh, router.port) == ("ct129", 30000)
    assert (flag(worker, "tp-size"), worker.env["CUDA_VISIBLE_DEVICES"]) == ("2", "0,1")
    assert flag(router, "worker-urls") == f"http://127.0.0.1:{worker.port}"


def test_blackwell_has_four_cards_for_each_role():
    services = json.loads(sglrig("plan", "blackwell", "--json"))["services"]
    assert [(service["role"], service["gpus"]) for service in services] == [
        ("prefill", [0, 1, 2, 3]),
        ("decode", [4, 5, 6, 7]),
        ("router", []),
    ]
    assert services[-1]["port"] == 30001
    assert all(service.keys() >= {"name", "role", "argv", "env", "gpus", "port"} for service in services)


@pytest.mark.parametrize("host", ["kpro5", "blackwell", "demo", "sandbox", "smollm2"])
def test_every_service_stays_on_loopback(host):
    *workers, router = make_plan(host).services
    assert {flag(service, "host") for service in (*workers, router)} == {"127.0.0.1"}
    assert {worker.env["SGLANG_HOST_IP"] for worker in workers} == {flag(router, "prometheus-host")}


def test_a_worker_outranks_the_host_which_outranks_the_profile(host_file):
    workers = pair([0, 1], [2, 3], args={"mem-fraction-static": 0.88}, env={"A": "worker"})
    path = host_file("blackwell", workers=workers, args={"mem-fraction-static": 0.9}, env={"A": "host"})
    assert [
        (flag(worker, "mem-fraction-static"), worker.env["A"]) for worker in make_plan(path).services[:2]
    ] == [("0.9", "host"), ("0.88", "worker")]


def test_false_drops_a_flag_of_the_profile(host_file):
    assert "--mem-fraction-static" in make_plan("blackwell").services[0].argv
    plan = make_plan(host_file("blackwell", args={"mem-fraction-static": False}))
    assert "--mem-fraction-static" not in plan.services[0].argv


def test_no_shipped_profile_runs_a_checkpoints_code():
    assert [one.model for one in shipped_profiles() if one.args.get("trust-remote-code")] == []


def test_a_value_that_starts_with_a_dash_stays_a_value(host_file):
    plan = make_plan(host_file("kpro5", args={"weight-version": "--grpc-mode"}))
    assert "--weight-version=--grpc-mode" in plan.services[0].argv


def test_another_worker_leaves_the_others_as_they_are(host_file):
    before = make_plan(host_file("blackwell", workers=pair([0, 1], [2, 3]))).services
    more = [{"role": "prefill", "gpus": [0, 1]}, *pair([4, 5], [2, 3])]
    after = make_plan(host_file("blackwell", workers=more)).services
    assert [after[0], after[2].but(place=1)] == before[:2]


_ROLES = st.one_of(
    st.integers(1, 40).map(lambda count: ["both"] * count),
    st.lists(st.sampled_from(["prefill", "decode"]), max_size=40).map(lambda r: ["prefill", "decode", *r]),
)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(roles=_ROLES, router_port=st.integers(20000, 20700))
def test_no_port_is_given_twice(host_file, roles, router_port):
    path = host_file("demo", workers=[{"role": role} for role in roles], router={"port": router_port})
    *workers, router = make_plan(path).services
    ports = [router.port, *router.other_ports]
    for worker in workers:
        ports += [worker.port, *worker.other_ports]
        if worker.role != "both":
            ports += range(int(worker.env["MC_MIN_RPC_PORT"]), int(worker.env["MC_MAX_RPC_PORT"]) + 1)
        assert router.argv.count(f"http://127.0.0.1:{worker.port}") == 1
    assert len(ports) == len(set(ports))
    assert len({worker.name for worker in workers}) == len(roles)


def test_planning_loads_none_of_the_heavy_libraries():
    code = "import sys, sglrig.cli, sglrig.plan; sglrig.plan.make_plan('blackwell'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"ansible_runner", "openai", "sglang", "torch"}.intersection(loaded)


def test_no_shipped_host_has_a_stand_in_and_only_the_key_starts_one(host_file):
    assert [path.stem for path in HOSTS.glob("*.yml") if make_plan(path.stem).stand_in] == []
    light, real = (
        launch.command(make_plan(host).workers[0], Path("/venv"), Path("/helpers"))
        for host in (host_file("sandbox", stand_in=True), "sandbox")
    )
    assert (light[:3], real[:2]) == (
        ["/venv/bin/python", "-m", "sglrig_stand_in"],
        ["/venv/bin/sglang", "serve"],
    )
    assert light[3:] == real[2:]
