"""The tiny V4 in real SGLang, layer by layer against transformers."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from sglrig.runtime.build import TINY_V4_WEIGHTS
from sglrig.runtime.patching.series import versions
from tests.support.cli import CHECKOUT

pytestmark = pytest.mark.slow

DEFAULT, WITH_A_WRONG_ROPE = "0.5.23", "0.5.14"


@pytest.fixture
def verdicts(in_runtime, runtime, release, tmp_path):
    """Serves the cases on one server, and returns the faults of each."""

    def run(*cases, kernels="triton", version=DEFAULT, checkpoint=runtime / TINY_V4_WEIGHTS, **env):
        python, path = (runtime / "bin/python", []) if version == DEFAULT else release(version)
        said = in_runtime(
            *(
                python,
                Path(__file__).with_name("tiny_v4_cases.py"),
                checkpoint,
                tmp_path / "recording",
                kernels,
                *cases,
            ),
            path=[CHECKOUT / "kernels/tests"],
            SERVERS_PATH=os.pathsep.join(map(str, path)),
            OMP_NUM_THREADS="1",
            **env,
        )
        found = [json.loads(line) for line in said.splitlines() if line.startswith('{"kernels"')]
        assert [one["case"] for one in found] == list(cases)
        return {one["case"]: [fault.partition(" is off")[0] for fault in one["faults"]] for one in found}

    return run


def test_our_triton_kernels_are_right_in_each_layer(verdicts):
    assert verdicts("short") == {"short": []}


@pytest.mark.drill
@pytest.mark.parametrize("version", versions())
@pytest.mark.parametrize(
    "cases", [("batch", "chunked", "prefix"), ("long",), ("tp2",), ("mtp",)], ids=" ".join
)
def test_each_way_of_serving_is_right_on_each_release(verdicts, runtime, tmp_path, version, cases):
    checkpoint = shutil.copytree(runtime / TINY_V4_WEIGHTS, tmp_path / "model")
    if version == WITH_A_WRONG_ROPE:  # without YaRN, its fault has no effect
        config = json.loads((checkpoint / "config.json").read_text())
        config["rope_scaling"]["factor"] = 1
        (checkpoint / "config.json").write_text(json.dumps(config))
    assert verdicts(*cases, version=version, checkpoint=checkpoint) == {case: [] for case in cases}


@pytest.mark.drill
def test_the_oldest_sglang_is_seen_to_apply_yarn_in_a_layer_that_has_only_a_window(verdicts):
    faults = verdicts("short", kernels="stock", version=WITH_A_WRONG_ROPE)["short"]
    assert {fault.partition(",")[0] for fault in faults} == {"attention 0", "log-probabilities"}


@pytest.mark.drill
@pytest.mark.parametrize("kernels", ["cuda", "stock"])
def test_the_emulated_cuda_kernel_and_sglangs_own_pass_too(verdicts, kernels):
    assert verdicts("short", kernels=kernels) == {"short": []}


@pytest.mark.drill
def test_each_planted_fault_fails_where_it_lies(verdicts):
    places = {
        "a lost compressed row": "attention 1, worst head",
        "a lost row of 512": "attention 3, worst head",
        "a wrong choice": "indexer 1",
        "no sink": "attention 0, mean",
        "a wrong page stride": "attention 0, mean",
    }
    found = verdicts("long", *places)
    assert found["long"] == []
    assert {case: found[case] for case, place in places.items() if place not in found[case]} == {}
    assert not any(fault.startswith("attention") for fault in found["a wrong choice"])
    assert "attention 3, worst head" in found["a lost compressed row"]
    assert "attention 0, worst head" not in found["a lost compressed row"]


@pytest.fixture
def on_ampere(verdicts, tmp_path):
    """With a folder that is not there, the quantised checkpoint is written to it."""
    return partial(verdicts, checkpoint=tmp_path / "quantised", SGLRIG_KERNELS_AMPERE="1")


@pytest.mark.drill
@pytest.mark.parametrize(
    ("version", "kernels", "cases"),
    [
        (DEFAULT, "triton", ("short", "batch", "no sink")),
        (DEFAULT, "cuda", ("short", "chunked", "prefix")),
        (DEFAULT, "triton", ("long",)),
        (DEFAULT, "triton", ("mtp",)),
        *((one, "triton", ("short",)) for one in versions() if one not in (DEFAULT, WITH_A_WRONG_ROPE)),
    ],
    ids=str,
)
def test_the_quantised_model_is_right_on_the_ampere_route(on_ampere, tmp_path, version, kernels, cases):
    faults = on_ampere(*cases, kernels=kernels, version=version)
    assert {case for case in cases if faults[case]} == {"no sink"} & set(cases), faults
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("recording/kernels-*.json")]
    assert {"ampere" in one["hooks"] for one in reports} == {True}


def test_what_marlin_is_given_decodes_to_the_checkpoints_weights(in_runtime, runtime):
    said = in_runtime(runtime / "bin/python", Path(__file__).with_name("marlin_weights.py"))
    wrong = json.loads(said.splitlines()[-1])
    assert set(wrong["prepared"].values()) == {0}, wrong
    assert min(wrong["scales out of order"].values()) > 0
