"""Several models on one host."""

import pytest

from sglrig.agent.unit_facts import restart_reason
from sglrig.base.errors import Refused
from sglrig.deploy.tuning import tuning_jobs
from sglrig.host.rehearsal.model import RehearsedWorker, with_detections
from sglrig.host.state import Release, State, parse_state
from sglrig.plan import hub, make_plan
from sglrig.plan.candidates import Configuration
from sglrig.plan.model import Detected
from sglrig.plan.show import describe
from tests.support.plans import PAIR, QWEN, TWO_MODELS, flag, refusal


def names(plan):
    return {part.name: [one.name for one in part.workers] for part in plan.models}


def test_each_worker_gets_its_own_models_flags_and_kernels(host_file):
    plan = make_plan(host_file("blackwell", workers=TWO_MODELS))
    v4, qwen = plan.models
    assert list(names(plan).values()) == [["prefill-0", "decode-0"], ["worker-0"]]
    assert [flag(one, "reasoning-parser") for one in plan.workers] == ["deepseek-v4", "deepseek-v4", "qwen3"]
    assert flag(qwen.workers[0], "model-path") == "Qwen/Qwen3.6-27B-FP8"
    assert list(hub.wanted(plan, plan.workers)) == sorted([*v4.downloads, *qwen.downloads])
    assert list(tuning_jobs(plan)) == [one.unit for one in v4.workers]
    assert plan.router.proxy.registers == [qwen.workers[0].url]
    assert f"{qwen.name}, from Qwen/Qwen3.6-27B-FP8, on worker-0" in describe(plan)
    assert parse_state(State(release=Release.of(plan)).text).release.plan_for(plan) == plan


def test_no_two_workers_share_a_port_whatever_their_roles(host_file):
    plan = make_plan(host_file("blackwell", workers=[QWEN | {"gpus": [6]}, *TWO_MODELS]))
    ports = [port for one in plan.services for port in (one.port, *one.other_ports)]
    assert len(ports) == len(set(ports))


def test_adding_a_model_restarts_no_worker_of_the_other(host_file):
    old, new = (Release.of(make_plan(host_file("blackwell", workers=one))) for one in (PAIR, TWO_MODELS))
    assert [restart_reason(old.text_of(one), new.text_of(one)) for one in old.stack.workers] == ["", ""]


def test_workers_that_name_the_files_own_profile_are_one_model_with_the_rest(host_file):
    plan = make_plan(host_file("demo", workers=[{"role": "prefill"}, {"role": "decode", "profile": "demo"}]))
    assert names(plan) == {"demo": ["prefill-0", "decode-0"]}


def test_the_file_needs_no_profile_if_each_worker_has_one(host_file):
    workers = [{"role": "both", "profile": name} for name in ("smollm2", "demo")]
    assert list(names(make_plan(host_file("demo", profile=None, workers=workers))))[1:] == ["demo"]


def test_a_model_without_a_profile_takes_nothing_from_the_files_and_keeps_what_was_detected(host_file):
    plan = make_plan(host_file("demo", workers=[{"role": "both"}, {"role": "both", "model": "some/model"}]))
    assert [flag(one, "tool-call-parser") for one in plan.workers] == ["deepseekv4", "auto"]
    detected = Detected(reasoning_parser=None, tool_call_parser="llama3", thinks=False)
    done = with_detections(
        plan, [RehearsedWorker(name="worker-0"), RehearsedWorker(name="worker-1", detected=detected)]
    )
    assert [flag(one, "tool-call-parser") for one in done.workers] == ["deepseekv4", "llama3"]
    assert [part.thinks for part in done.models] == [True, False]
    assert State(release=Release.of(done)).completing(plan) == done


def test_a_machine_gets_only_the_weights_of_its_own_workers(host_file):
    far = QWEN | {"ssh": "second", "address": "10.0.0.2"}
    plan = make_plan(host_file("blackwell", workers=[*PAIR, far], address="10.0.0.1"))
    assert list(hub.wanted(plan, plan.on("second").workers)) == ["Qwen/Qwen3.6-27B-FP8"]
    assert "Qwen/Qwen3.6-27B-FP8" not in hub.wanted(plan, plan.on("").workers)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"workers": [*PAIR, QWEN | {"gpus": [3]}]}, "workers[2].gpus uses card 3 twice: workers[1] has it"),
        ({"workers": [*PAIR, QWEN | {"role": "decode"}]}, "has decode without prefill for qwen"),
        ({"workers": [*PAIR, QWEN | {"profile": "qwen"}]}, "workers[2].profile: there is no profile"),
        (
            {"workers": [*PAIR, QWEN | {"profile": "qwen3.6-27b", "args": {"mem-fraction-static": 0.3}}]},
            "workers[2] needs",
        ),
        ({"workers": [*PAIR, QWEN | {"args": {"port": 1}}]}, "workers[2].args.port is assigned"),
        ({"workers": TWO_MODELS, "args": {"served-model-name": "one"}}, "under the same name 'one'"),
    ],
)
def test_a_wrong_second_model_is_refused_by_its_workers_place(host_file, changes, said):
    assert said in refusal(host_file("blackwell", **changes))


def test_a_search_refuses_several_models(host_file):
    with pytest.raises(Refused, match="a search is for one model"):
        Configuration.read(str(host_file("blackwell", workers=TWO_MODELS)), None)
