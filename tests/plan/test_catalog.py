"""`sglrig profiles`, and the rehearsals that it stands on."""

import json

import pytest

from sglrig.base.paths import REHEARSALS
from sglrig.plan import make_plan
from sglrig.plan.cards import CARDS
from sglrig.plan.files import profiles_by_name
from tests.support.cli import sglrig
from tests.support.rehearsals import GPU_PROFILES, inputs_of


def listed(*words):
    return {one["profile"]: one for one in json.loads(sglrig("profiles", "--json", *words))}


def test_the_stored_rehearsals_are_of_todays_profiles():
    stored = {name: one["inputs"] for name, one in json.loads(REHEARSALS.read_bytes()).items()}
    assert stored == {name: inputs_of(name) for name in GPU_PROFILES}, "run `make rehearsals`"


def test_without_a_card_each_profile_is_listed_once():
    found = listed()
    assert found.keys() == profiles_by_name().keys()
    assert all(
        {"model", "workers", "context", "requests", "evidence"} <= one.keys() for one in found.values()
    )


def test_cards_get_the_profiles_that_fit_them():
    two, one = (listed("--card", "RTX-A6000", "--gpus", count) for count in "21")
    assert two["qwen3.8-27b"]["workers"] == [{"role": "both", "gpus": [0, 1]}]
    assert [name for name in two if not name.startswith("qwen")] == []
    assert ("qwen3.8-27b" in one, "qwen3.8-27b-int4" in one) == (False, True)
    eight = listed("--card", "rtx-pro-6000", "--gpus", "8")["deepseek-v4.1-flash"]
    assert ([worker["gpus"][0] for worker in eight["workers"]], eight["requests"]) == ([0, 4], 32)


@pytest.mark.parametrize("card", CARDS)
def test_each_host_file_plans_as_it_was_listed(tmp_path, card):
    cards = ["--card", card, *(["--gpus", "5"] if card != "cpu" else [])]
    for name, fit in listed(*cards).items():
        (tmp_path / "box.yml").write_text(sglrig("profiles", name, *cards))
        plan = make_plan(str(tmp_path / "box.yml"))
        assert (plan.models[0].context, plan.models[0].profile) == (fit["context"], name)
        assert [one.gpus for one in plan.workers] == [one.get("gpus", []) for one in fit["workers"]]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("qwen3.8", "did you mean"),
        ("--card rtx-a600", "no rehearsal is stored for the card"),
        ("--gpus 2", "needs the name of a GPU"),
        ("--card h100 --gpus 0", "from 1 to 64"),
        ("deepseek-v4-flash --card rtx-a6000 --gpus 2", "does not fit 2 x rtx-a6000"),
    ],
)
def test_what_cannot_be_listed_is_refused_with_its_cause(words, said):
    assert said in sglrig("profiles", *words.split(), expect=2)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("/models/Gemma-4-31B/", "Gemma-4-31B"),
        ("/data/hub/models--google--gemma-4-31b/snapshots/0a1b", "google/gemma-4-31b"),
        ("/models/gemma:31b", "gemma-31b"),
        ("google/gemma-4-31b", "google/gemma-4-31b"),
    ],
)
def test_a_model_in_a_folder_is_served_under_the_folders_name(host_file, model, name):
    plan = make_plan(host_file("kpro5", profile=None, model=model))
    assert (plan.models[0].name, plan.workers[0].flag("served-model-name")) == (name, name)
