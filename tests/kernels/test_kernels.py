"""The kernels' own suite needs torch, so it runs in the runtime. So do their hooks, in each real SGLang."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sglrig.runtime.patching.series import versions
from tests.support.cli import CHECKOUT

pytestmark = pytest.mark.slow

KERNELS = CHECKOUT / "kernels"


def test_the_quick_cases_pass_on_each_variant(in_runtime):
    in_runtime("python", "-m", "pytest", "-q", "--tb=short", "-m", "sanitized", KERNELS)


@pytest.mark.drill
def test_the_kernels_own_suite_passes(in_runtime):
    in_runtime("python", "-m", "pytest", "-q", "--tb=short", KERNELS)


@pytest.mark.drill
@pytest.mark.parametrize("version", versions())
def test_the_hooks_are_live_and_agree_with_sglangs_own_functions(in_runtime, release, version, tmp_path):
    python, path = release(version)
    said = in_runtime(
        *(python, Path(__file__).with_name("inside_sglang.py"), tmp_path / "emulator"),
        path=[*path, KERNELS / "tests"],
        SGLRIG_KERNELS="triton",
        SGLRIG_KERNELS_REPORTS=tmp_path,
        TRITON_INTERPRET="1",
    )
    assert {name: fault for name, fault in json.loads(said.splitlines()[-1]).items() if fault} == {}
    (report,) = (json.loads(path.read_text()) for path in tmp_path.glob("kernels-*.json"))
    hooks = (
        ["attention", "torch indexer"]
        if version == "0.5.14"
        else ["attention", "indexer", "torch indexer", "heads"]
    )
    assert (report["hooks"], report["problems"]) == (hooks, [])
    assert report["served"] == {"attention": ["triton"], "indexer": ["triton"]}


@pytest.mark.drill
def test_the_command_for_a_card_can_be_rehearsed(in_runtime, tmp_path):
    in_runtime(KERNELS / "check", tmp_path, "--rehearse")
    assert "| C4 | 8 | 2 |" in (tmp_path / "kernels.md").read_text()
    assert ElementTree.parse(tmp_path / "kernels.svg").findall(".//{*}polyline")


@pytest.mark.drill
def test_the_tuner_can_be_rehearsed_and_then_finds_its_table(in_runtime, tmp_path):
    tune = ("python", "-m", "sglrig_kernels", "tune", "--rehearse", "--if-missing", "--heads", "8")
    settings = {"SGLRIG_KERNELS_HOME": tmp_path, "SGLANG_SM120_FLASHMLA_BACKEND": "torch"}
    in_runtime(*tune, **settings)
    (table,) = (json.loads(path.read_text()) for path in tmp_path.glob("table-*.json"))
    times = table["evidence"]["c4 8, 1 rows"]["C4"]
    assert (type(times["triton"]), type(times["stock"])) == (float, float)
    assert "needs tensors on a CUDA device" in times["cuda"]
    assert {winner for by_rows in table["winners"].values() for winner in by_rows.values()} == {"triton"}
    assert in_runtime(*tune, **settings).startswith("Table complete")
