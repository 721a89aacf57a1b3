import json

import pytest
import yaml

from sglrig.host.state import Release, State
from sglrig.plan import make_plan
from sglrig.plan.cards import card_as_yaml
from sglrig.plan.model import Detected
from sglrig.plan.show import describe
from tests.support.plans import flag, refusal

L40S = {"name": "NVIDIA L40S", "memory_gb": 48, "sm": 89}


@pytest.mark.parametrize("typed", [{}, {"sm": "8.9"}, {"sm": "sm_89"}, {"memory_gb": "48 GB"}])
def test_a_card_can_be_described(host_file, typed):
    card = make_plan(host_file("kpro5", card=L40S | typed)).card
    assert card.model_dump(include=set(L40S)) == L40S


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ({"name": "x", "sm": 89}, "card has no memory_gb"),
        (L40S | {"memory": 1}, "did you mean memory_gb?"),
        (L40S | {"memory_gb": 49140}, "not a size"),
        (L40S | {"memory_gb": "nan"}, "not a size"),
        (L40S | {"sm": 0}, "not a compute capability"),
        (L40S | {"sm": 75}, "needs sm_80"),
        (L40S | {"memory_gb": 16}, "2 x NVIDIA L40S has 32 GiB"),
        ("l40s", "or describe it"),
        (["x"], "must be text"),
    ],
)
def test_a_wrong_description_is_refused(host_file, card, expected):
    assert expected in refusal(host_file("kpro5", card=card))


def test_what_nvidia_smi_reports_becomes_a_value_for_card(host_file):
    assert card_as_yaml("NVIDIA RTX A6000", 46068, 86) == "rtx-a6000"
    value = yaml.safe_load(card_as_yaml("NVIDIA L40S: #1", 46068, 89))
    assert make_plan(host_file("kpro5", card=value)).card.memory_gb == 45


@pytest.fixture
def checkpoint(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    heads = {"num_attention_heads": 24, "num_key_value_heads": 4, "max_position_embeddings": 32768}
    (folder / "config.json").write_text(json.dumps({"text_config": heads}))
    (folder / "model.safetensors.index.json").write_text('{"metadata": {"total_size": 60000000000}}')
    (folder / "chat_template.jinja").write_text("{% if tools %}{% endif %}")
    return folder


@pytest.fixture
def without_a_profile(host_file, checkpoint):
    def write(gpus="0-1", model=checkpoint):
        workers = [{"role": "both", "gpus": gpus}]
        return host_file("kpro5", profile=None, model=str(model), args=None, workers=workers)

    return write


def test_without_a_profile_the_checkpoint_gives_the_size_and_the_heads(without_a_profile):
    plan = make_plan(without_a_profile())
    assert (plan.models[0].weights_gb, plan.models[0].context) == (60, 32768)
    assert (plan.models[0].thinks, plan.models[0].calls_tools) == (False, True)
    assert [flag(plan.workers[0], f"{kind}-parser") for kind in ("reasoning", "tool-call")] == ["auto"] * 2
    assert "assumed   the weights take 60 GB" in describe(plan)
    assert "needs 56 GiB for weights" in refusal(without_a_profile("0"))
    assert "cannot be split over 3" in refusal(without_a_profile("0-2"))


@pytest.mark.parametrize("model", ["some/hub-model", "/only/on/the/host"])
def test_a_checkpoint_that_is_elsewhere_is_assumed_to_fit_and_the_plan_says_so(without_a_profile, model):
    assert "cannot be read from here" in describe(make_plan(without_a_profile("0", model)))


@pytest.mark.parametrize("config", ["{", "[]", '{"num_attention_heads": "many"}'])
def test_a_broken_config_is_refused(without_a_profile, checkpoint, config):
    (checkpoint / "config.json").write_text(config)
    assert "cannot read the checkpoint" in refusal(without_a_profile())


def test_a_host_file_needs_a_profile_or_a_model(host_file):
    assert "profile is missing" in refusal(host_file("kpro5", profile=None))


def test_what_a_deploy_detected_completes_the_same_host_file_later(without_a_profile):
    plan = make_plan(without_a_profile())
    deployed = plan.with_models(
        lambda model: model.with_detected(
            Detected(reasoning_parser="qwen3", tool_call_parser=None, thinks=True)
        )
    )
    assert flag(deployed.workers[0], "reasoning-parser") == "qwen3"
    assert "--tool-call-parser" not in deployed.workers[0].argv
    assert (deployed.models[0].thinks, deployed.models[0].calls_tools) == (True, False)
    state = State.model_validate_json(State(release=Release.of(deployed)).model_dump_json())
    assert Release.of(state.completing(plan)).id == state.release.id
    assert state.completing(make_plan(without_a_profile(model="another/model"))).models[0].detected is None
