import subprocess
from pathlib import Path

import pytest

from sglrig.base.errors import Refused
from sglrig.plan import make_plan
from sglrig.plan.candidates import Configuration
from sglrig.plan.schema import Candidate
from tests.support.cli import sglrig
from tests.support.plans import TWO_HOSTS, flag, pair, refusal

TYPED = """\
# My box.
ssh: box
card: rtx-pro-6000
profile: deepseek-v4-flash
args:
  --Chunked_Prefill_Size: 2048  # small, for now
  served-model-name: 1.10
  random-seed: 010
workers:
  - role: prefill
    gpus: 0-3
    env: {A: on}
  - {role: decode, gpus: "4,5,6,7", args: {chunked-prefill-size: 512}}
# The end.
"""


def changed(host, *names):
    configuration = Configuration.read(str(host), None)
    for name in names:
        configuration = configuration.changed(configuration.candidates[name])
    return configuration


def test_the_printed_change_makes_the_file_that_was_measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("box.yml").write_text(TYPED)
    winner = changed("box.yml", "two of prefill and of decode", "chunks of 4k", "NIXL transfer")
    diff = changed("box.yml").diff_to(winner) + "\n"
    subprocess.run(["git", "apply", "-p0"], input=diff, text=True, check=True)
    plan, text = make_plan("box.yml"), Path("box.yml").read_text()
    assert plan == winner.plan
    assert [(one.role, one.gpus, one.env.get("A")) for one in plan.workers] == [
        ("prefill", [0, 1], "on"),
        ("prefill", [2, 3], "on"),
        ("decode", [4, 5], None),
        ("decode", [6, 7], None),
    ]
    assert {(flag(one, "chunked-prefill-size"), flag(one, "random-seed")) for one in plan.workers} == {
        ("4096", "010")
    }
    assert plan.models[0].name == "1.10"
    assert ("# My box." in text, "--Chunked_Prefill_Size: 4096  # small, for now" in text) == (True, True)


def test_the_change_keeps_the_files_own_indentation(host_file):
    for host in ("blackwell", host_file("blackwell")):
        lines = changed(host).diff_to(changed(host, "Marlin MoE")).splitlines()[2:]
        assert [line for line in lines if line[0] in "+-"] == ["+  moe-runner-backend: marlin"]


def test_what_would_run_the_same_has_the_same_digest():
    assert changed("blackwell", "two workers", "prefill and decode").digest == changed("blackwell").digest
    assert (
        changed("blackwell", "two workers", "NIXL transfer").digest
        == changed("blackwell", "two workers").digest
    )
    assert changed("blackwell", "NIXL transfer").digest != changed("blackwell").digest


def test_a_host_file_adds_replaces_and_drops_candidates_and_keeps_its_plan(host_file):
    plain = make_plan(host_file("blackwell"))
    own = {"one worker": False, "Marlin MoE": {"env": {"A": 1}}, "mine": {"layout": "prefill, decode"}}
    listed = changed(host_file("blackwell", candidates=own)).candidates
    assert "one worker" not in listed
    assert (listed["Marlin MoE"].args, list(listed)[-1]) == ({}, "mine")
    assert make_plan(host_file("blackwell", candidates=own)) == plain


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ({"a": {"arg": {}}}, "unknown key candidates.a.arg"),
        ({"a": {"layout": ["booth"]}}, "did you mean both"),
        ({"a": "fast"}, "neither a mapping nor false"),
        (["a"], "must be a mapping"),
    ],
)
def test_a_bad_candidate_is_refused_by_name(host_file, typed, why):
    assert why in refusal(host_file("blackwell", candidates=typed))


@pytest.mark.parametrize(
    ("keys", "candidate", "why"),
    [
        ({}, {"layout": ["both"] * 3}, "8 cards cannot be divided"),
        ({}, {"layout": ["both"] * 8}, "GiB for weights"),
        ({}, {"args": {"grpc-mode": "true"}}, "bypasses"),
        (TWO_HOSTS, {"layout": ["both"]}, "one machine"),
    ],
)
def test_a_candidate_is_held_to_the_rules_of_a_plan(host_file, keys, candidate, why):
    with pytest.raises(Refused, match=why):
        changed(host_file("blackwell", **keys)).changed(Candidate.model_validate(candidate))


def test_a_trial_listens_where_no_client_does_and_runs_the_same_workers(host_file):
    router = {"port": 30001, "expose": True, "tls": {"cert": "/c", "key": "/k"}}
    for keys in ({}, {"router": router}):
        configuration = changed(host_file("blackwell", workers=pair("0-1", "2-3"), **keys))
        assert configuration.trial_plan.client_url == "http://127.0.0.1:20099"
        assert configuration.trial_plan.workers == configuration.plan.workers


def test_check_shows_each_change_and_each_refusal():
    said = sglrig("optimize", "kpro5", "--check", "--ssh", "local")
    assert "FP8 KV cache:\n  +  kv-cache-dtype: fp8_e5m2\n" in said
    assert "two workers:\n  refused: " in said
