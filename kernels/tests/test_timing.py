"""The timing code, the tuner and the benchmark, on the fake card, where a time is a count of launches."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fake_card import PROPERTIES
from sglrig_kernels import __main__, timing, tune
from sglrig_kernels.isolation import IsolatedRunner
from sglrig_kernels.table import Table, key_for
from sglrig_kernels.variants import VARIANTS
from sglrig_kernels.workloads import SWA, Workloads

pytestmark = pytest.mark.no_gpu


def test_a_time_is_of_one_call_and_leaves_out_the_eviction_of_l2(fake_card):
    workloads, counter = Workloads(torch.device("cuda")), torch.zeros(1, device="cuda")
    assert timing.microseconds([lambda: counter.add_(1).add_(1).add_(1)] * 4, workloads) == 3
    assert counter == 12 * (1 + 7)  # once to compile, and then each replay
    assert timing.copy_bytes_per_microsecond(workloads) == 2 * workloads.cache_bytes


def test_the_tuner_tries_each_variant_and_groups_only_for_draft_tokens(fake_card):
    times = tune.attention_round(Workloads(torch.device("cuda"), draft_tokens=4), SWA, 4, 8)
    launches = dict.fromkeys(VARIANTS, 2.0) | {"cuda/fused-merge": 1.0}
    launches |= dict.fromkeys(("cuda/paired-rows", "cuda/four-rows"), 3.0)
    assert {name: times[name] for name in VARIANTS} == launches
    assert "cuda/paired-rows" not in tune.attention_round(Workloads(torch.device("cuda")), SWA, 2, 8)


def test_each_model_of_card_in_a_server_is_tuned_once(fake_card, monkeypatch):
    cards = [SimpleNamespace(**vars(PROPERTIES) | {"name": name}) for name in ("Max-Q", "Max-Q", "Server")]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: cards[device.index])
    assert [device.index for device in __main__._one_of_each_model()] == [0, 2]


def test_what_the_tiny_v4_records_under_a_graph_is_each_replays_own(fake_card):
    buffers, x = pytest.importorskip("sglrig_tiny_v4.recording").Buffers(), torch.zeros(4, 2, device="cuda")
    graph, _ = timing.captured(lambda: buffers.write("output", x + 1))
    x.fill_(6)
    graph.replay()
    assert buffers.read(3)["output"].tolist() == [[7, 7]] * 3


def dies(_):
    os.abort()


def hangs(_):
    time.sleep(600)


def raises(_):
    raise ImportError("it is not installed")


def process_id(_):
    return float(os.getpid())


def test_a_trial_that_dies_or_hangs_costs_only_its_own_contender():
    with closing(IsolatedRunner(Workloads(torch.device("cpu")), seconds=3)) as runner:
        first = runner.run("sound", process_id)
        assert runner.run("missing", raises) == "ImportError: it is not installed"
        assert runner.run("sound", process_id) == first
        assert runner.run("crashing", dies) == "its process ended with the status -6"
        assert runner.run("hanging", hangs) == "it took longer than 3 s"
        assert runner.run("stock", dies, essential=True) == "its process ended with the status -6"
        assert runner.run("hanging", process_id) == "it took longer than 3 s"
        assert runner.run("stock", process_id) not in (first, os.getpid())
        assert list(runner.lost) == ["crashing", "hanging"]


def test_a_variant_that_faults_gives_up_the_shapes_that_it_had_won(tmp_path, monkeypatch):
    def faults():
        lost.append("cuda/two-blocks")
        return {"cuda": 5.0, "cuda/two-blocks": "an illegal access", "stock": 9.0}

    monkeypatch.setenv("SGLRIG_KERNELS_HOME", str(tmp_path))
    table, lost = Table(key_for(torch.device("cpu"))), []
    won = tune.Contest("swa 8", 1, {"SWA": lambda: {"cuda": 5.0, "cuda/two-blocks": 4.0, "stock": 9.0}})
    tune.tune(table, iter([won]), 60, lost)
    assert table.winners == {"swa 8": {"1": "cuda/two-blocks"}}
    tune.tune(table, iter([tune.Contest("swa 8", 2, {"SWA": faults})]), 60, lost)
    assert Table.load(table.key).winners == {"swa 8": {"1": "cuda", "2": "cuda"}}


def on_fake_card(tmp_path, *words, faulty=""):
    path = os.pathsep.join([str(Path(timing.__file__).parents[1]), *sys.path])
    env = os.environ | {"PYTHONPATH": path, "FAULTY": faulty, "SGLRIG_KERNELS_HOME": str(tmp_path)}
    script = Path(__file__).with_name("on_fake_card.py")
    return subprocess.run([sys.executable, script, *words], env=env, capture_output=True, text=True)


def test_an_illegal_access_in_one_variant_leaves_the_benchmark_all_other_results(tmp_path):
    said = on_fake_card(tmp_path, "bench", "--out", tmp_path, faulty="cuda/deep-pipeline")
    assert said.returncode == 1, said.stderr
    points = [
        point for point in json.loads((tmp_path / "kernels.json").read_text())["points"] if point["heads"]
    ]
    assert len(points) == 2
    for point in points:
        assert "an illegal memory access" in point["times"].pop("cuda/deep-pipeline")
        assert {type(time) for name, time in point["times"].items() if name in VARIANTS} == {float}
    assert "- cuda/deep-pipeline did not run everywhere" in (tmp_path / "kernels.md").read_text()


def test_a_benchmark_that_runs_out_of_time_keeps_what_it_has(tmp_path):
    said = on_fake_card(tmp_path, "bench", "--out", tmp_path, "--seconds", "0")
    assert "the time ran out after 1 shapes" in said.stderr
    assert "| 512 of 1024 tokens | - | 1 | 1.0 |" in (tmp_path / "kernels.md").read_text()
