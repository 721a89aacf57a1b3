"""`make gpu-test`, `bench` and `eval` on the demo's stack."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from sglrig.host.state import Release
from sglrig.verify.checks import CHECKS
from tests.support.cli import CHECKOUT, sglrig
from tests.support.mock_server import mock_server

pytestmark = pytest.mark.slow

SMALL = ("--concurrency", "2", "--output-tokens", "16")


def test_every_check_passes_and_only_the_kernels_and_the_draft_are_skipped(serving):
    ran = subprocess.run(
        ["make", "gpu-test", f"host={serving.file}"], cwd=CHECKOUT, capture_output=True, text=True
    )
    assert f"{len(CHECKS)} passed, 0 failed, 1 skipped" in ran.stdout, ran.stdout
    assert "SKIP  draft" in ran.stdout
    assert "SKIP  kernels: the host has no card" in ran.stdout
    assert ran.returncode == 0


@pytest.mark.drill
def test_pytest_runs_each_check_as_a_test(serving):
    argv = [sys.executable, "-m", "pytest", "tests/gpu", f"--host={serving.file}"]
    ran = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True)
    assert f"{len(CHECKS)} passed, 2 skipped" in ran.stdout, ran.stdout


@pytest.mark.drill
def test_bench_saves_what_it_measured_with_the_release(serving, tmp_path):
    said = sglrig("bench", serving.file, *SMALL, "--prompt-tokens", "4k,100k", "--out", tmp_path)
    (run,) = (json.loads(path.read_text()) for path in tmp_path.glob("*.json"))
    (point,) = run["points"]
    assert run["release"] == Release.of(serving).id
    assert 4000 < point["counted_prompt_tokens"] < 5000
    assert "a prompt of 102400 tokens is left out" in said
    assert ElementTree.parse(next(tmp_path.glob("*.svg"))).findall(".//{*}path")


@pytest.mark.drill
def test_bench_does_not_time_a_stream_that_broke_off(runtime, tmp_path):
    def renamed(handler):
        handler.body.setdefault("max_tokens", handler.body.get("max_completion_tokens"))

    with mock_server("breaks off") as server:
        server.intercept = renamed
        said = sglrig("bench", server.url, *SMALL, "--prompt-tokens", "64", "--out", tmp_path, expect=1)
    assert "ended without its usage" in said
    assert list(tmp_path.iterdir()) == []


@pytest.mark.drill
def test_an_agents_later_turns_are_served_from_the_prefix_cache(serving, tmp_path):
    sglrig("bench", serving.file, *SMALL, "--workload", "agent", "--prompt-tokens", "8k", "--out", tmp_path)
    (point,) = json.loads(next(tmp_path.glob("*.json")).read_text())["points"]
    assert (point["sessions"], point["accept_length"]) == (4, None)
    assert point["cache_hit_rate"] > 0.6
    assert 8000 < point["longest_prompt"] < 9500


@pytest.mark.drill
def test_eval_reads_the_calls_that_sglang_parsed(serving, tmp_path):
    """The scripted model calls a tool, and cannot know the right values."""
    sglrig(
        "eval",
        serving.file,
        "--tasks",
        "tools",
        "--samples",
        "4",
        "--output-tokens",
        "999",
        "--out",
        tmp_path,
    )
    answers = json.loads(next(tmp_path.glob("*.json")).read_text())["answers"]
    assert any(one["outcome"] in ("wrong", "invalid call") and "({" in one["said"] for one in answers), (
        answers
    )
