import pytest

from sglrig.agent.hooks import compile_jobs
from sglrig.agent.unit_facts import facts_of
from sglrig.agent.unit_files import private_variables, split
from sglrig.deploy.tuning import tuning_jobs
from sglrig.host.state import Release
from sglrig.plan import make_plan
from sglrig.plan.units.rendering import units_as_text
from sglrig.runtime.system import system_needs
from tests.support.plans import QWEN

GIB = 2**30


@pytest.fixture
def unit(host_file):
    return lambda **keys: Release.of(make_plan(host_file("kpro5", **keys))).units[""][
        "sglrig-worker-0.service"
    ]


def test_root_makes_every_device_node_before_a_worker_starts(unit):
    lines = unit().splitlines()
    assert 'ExecStartPre=-+"timeout" "120" "nvidia-smi" "-L"' in lines
    assert 'ExecStartPre=-+"timeout" "120" "nvidia-modprobe" "-u" "-c=0"' in lines


def test_a_host_with_cards_gets_numactl():
    assert "numactl" in system_needs("cuda")


def test_each_base_runtime_has_a_flashinfer_cache_of_its_own(unit):
    def cache(**keys):
        (line,) = [line for line in unit(**keys).splitlines() if "FLASHINFER_WORKSPACE_BASE=" in line]
        return line

    assert cache(sglang="0.5.22") != cache(sglang="0.5.23") == cache(args={"max-running-requests": 4})
    assert "=/fast/runtimes/base-0.5.23-cuda-" in cache(env={"SGLANG_CACHE_DIR": "/fast"})
    assert cache(env={"FLASHINFER_WORKSPACE_BASE": "/own"}) == 'FLASHINFER_WORKSPACE_BASE="/own"'


def test_the_host_files_own_limit_on_compile_jobs_wins(unit):
    assert "EnvironmentFile=-/run/sglrig-worker-0.env" in unit()
    assert "/run/sglrig-worker-0.env" not in unit(env={"MAX_JOBS": 2})


@pytest.mark.parametrize(
    ("memory_gib", "cards", "cores", "jobs"),
    [(64, 2, 64, 3), (256, 8, 128, 14), (32, 8, 64, 1), (512, 2, 8, 8)],
)
def test_compile_jobs_follow_from_the_memory(memory_gib, cards, cores, jobs):
    assert compile_jobs.at_start(memory_gib * GIB, cards, cores) == jobs


def test_a_compile_beside_the_old_server_takes_only_what_is_free():
    assert compile_jobs.beside_a_server(30 * GIB, cores=64) == 3


def test_weights_in_roots_cache_are_mounted_with_the_blobs_that_they_link_to(unit):
    hub = "/root/.cache/huggingface/hub"
    text = unit(model=f"{hub}/models--a--b/snapshots/1", args={"served-model-name": False})
    assert f'BindReadOnlyPaths="-{hub}":"/run/sglrig-mounts{hub}"' in text
    assert f'"--model-path" "/run/sglrig-mounts{hub}/models--a--b/snapshots/1"' in text


def test_weights_outside_the_homes_need_no_mount(unit):
    assert "BindReadOnlyPaths" not in unit(model="/models/qwen")


def test_a_worker_starts_after_its_mounts_and_the_driver_daemon(unit):
    lines = unit(model="/mnt/my models/qwen", env={"HF_HOME": "/fast/hf"}).splitlines()
    assert {'RequiresMountsFor="/mnt/my models/qwen"', 'RequiresMountsFor="/fast/hf"'} <= set(lines)
    assert "nvidia-persistenced.service" in next(line for line in lines if line.startswith("After="))


def test_the_owners_variables_are_in_no_file_or_command_that_others_read(host_file):
    secret = 'a "secret" $value\nUser=root'
    plan = make_plan(host_file("blackwell", env={"DB_PASS": secret}, router={"env": {"DB_PASS": secret}}))
    release, (job,) = Release.of(plan), tuning_jobs(plan)[plan.workers[0].unit]
    for service in plan.services:
        text = release.text_of(service)
        assert private_variables(text)["DB_PASS"] == secret
        assert [line for line in split(text)[0].splitlines() if line.startswith("User=")] == [
            f"User={facts_of(text).user}"
        ]
    public = [units_as_text(plan), *job.argv, *(split(text)[0] for text in release.units[""].values())]
    assert [text for text in public if "$value" in text] == []
    assert "$value" in job.variables


def test_with_two_models_on_two_machines_each_table_lets_the_other_machine_in(host_file):
    workers = [{"role": "both", "gpus": "0-1"}, QWEN | {"ssh": "second", "address": "10.0.0.2"}]
    release = Release.of(make_plan(host_file("blackwell", address="10.0.0.1", workers=workers)))
    for worker in release.stack.workers:
        (line,) = (one for one in release.text_of(worker).splitlines() if '"close"' in one)
        assert line.startswith("ExecStartPre=+")  # without a -, so that it must succeed
        assert r"[\"10.0.0.1\", \"10.0.0.2\"]" in line


def test_grafana_does_not_update_its_plugins(host_file):
    release = Release.of(make_plan(host_file("kpro5", monitoring={"prometheus": True, "grafana": True})))
    assert "GF_PLUGINS_PREINSTALL_DISABLED=true" in release.units[""]["sglrig-grafana.service"]
