import json

import pytest

from sglrig.deploy.kernels import prove_live, tuning_jobs
from sglrig.errors import Failed, Refused
from sglrig.plan import make_plan


def report(hooks=("attention", "indexer"), problems=(), **served):
    return json.dumps({"hooks": hooks, "problems": problems, "served": served})


@pytest.mark.parametrize(("host", "wanted"), [("blackwell", "auto"), ("kpro5", "stock"), ("demo", "stock")])
def test_they_are_on_by_default_only_where_sglang_would_call_them(host, wanted):
    assert {worker.env["SGLRIG_KERNELS"] for worker in make_plan(host).workers} == {wanted}


def test_asking_for_them_on_ampere_is_refused(host_file):
    with pytest.raises(Refused, match="would never call them"):
        make_plan(host_file("kpro5", kernels="cuda"))


def test_tuning_takes_the_cards_of_its_worker(host_file):
    argv = tuning_jobs(make_plan("blackwell"))["sglrig-decode-0.service"].argv
    assert "--setenv=CUDA_VISIBLE_DEVICES=4,5,6,7" in argv
    assert argv[-3:] == ["--if-missing", "--heads", "16"]
    assert tuning_jobs(make_plan(host_file("blackwell", kernels="cuda"))) == {}


@pytest.mark.parametrize(
    ("args", "wanted"),
    [
        ({"speculative-algorithm": False}, []),
        ({"speculative-algorithm": "EAGLE"}, ["4"]),
        ({"speculative-algorithm": "EAGLE", "speculative-num-draft-tokens": 2}, ["2"]),
    ],
)
def test_the_tuner_is_told_the_servers_draft_tokens(host_file, args, wanted):
    argv = tuning_jobs(make_plan(host_file("blackwell", args=args)))["sglrig-decode-0.service"].argv
    assert [word.rpartition("=")[2] for word in argv if "DRAFT_TOKENS" in word] == wanted


@pytest.mark.parametrize(
    ("reports", "complaint"),
    [
        ([], "did not load the kernels' plugin"),
        ([report(attention=["cuda"])] * 3, "did not load the kernels' plugin"),
        ([report(problems=["indexer: ImportError"])] * 4, "indexer: ImportError"),
        ([report(attention=["stock"])] * 4, "no attention call of decode-0 reached the cuda kernel"),
    ],
)
def test_kernels_that_were_asked_for_and_are_not_live_fail(host_file, reports, complaint):
    plan, sound = make_plan(host_file("blackwell", kernels="cuda")), [report(attention=["cuda"])] * 4
    assert "attention: cuda" in prove_live(plan, {"prefill-0": sound, "decode-0": sound})
    with pytest.raises(Failed, match=complaint):
        prove_live(plan, {"prefill-0": sound, "decode-0": reports})
