import pytest

from sglrig.agent.messages import RunJob
from sglrig.base.errors import Failed, Refused
from sglrig.deploy.kernels import ProcessReport, Reports, TunedTable, prove_live
from sglrig.deploy.tuning import tuning_jobs
from sglrig.host.state import Release
from sglrig.plan import make_plan
from sglrig.plan.model import Detected
from sglrig.plan.units.hardening import mounted
from tests.support.fake_host import FakeHost

KEY = {"card": "RTX PRO 6000", "SGLANG_SM120_FLASHMLA_BACKEND": None}
TABLE = TunedTable(path="/tables/a.json", key=KEY, has_winners=True)


def proof(plan, reports):
    return prove_live(plan, plan.models[0], reports)


def report(hooks=("attention", "indexer"), problems=(), key=None, reasons=(), **served):
    return ProcessReport(hooks=hooks, problems=problems, served=served, key=key, reasons=dict(reasons))


def on_each_rank(process, *tables):
    return dict.fromkeys(("prefill-0", "decode-0"), Reports([process] * 4, tables))


@pytest.mark.parametrize(
    ("host", "wanted"),
    [("blackwell", "auto"), ("sandbox-tiny-v4", "auto"), ("kpro5", "stock"), ("demo", "stock")],
)
def test_they_are_on_by_default_only_where_sglang_would_call_them(host, wanted):
    assert {worker.env["SGLRIG_KERNELS"] for worker in make_plan(host).workers} == {wanted}


@pytest.mark.parametrize(
    ("host", "keys", "why"),
    [
        ("kpro5", {"kernels": "cuda"}, "would never call them"),
        ("tiny-v4", {"kernels": "cuda"}, "the host has no card"),
        ("kpro5", {"profile": "tiny-v4", "workers": [{"role": "both", "gpus": [0]}]}, "on the CPU only"),
    ],
)
def test_kernels_or_twins_that_cannot_serve_are_refused(host_file, host, keys, why):
    with pytest.raises(Refused, match=why):
        make_plan(host_file(host, **keys))


def test_the_tuner_gets_its_workers_cards_flags_and_mounts(host_file):
    plan = make_plan(host_file("blackwell", model="/root/v4"))
    (job,) = tuning_jobs(plan)["sglrig-decode-0.service"]
    assert "--setenv=CUDA_VISIBLE_DEVICES=4,5,6,7" in job.argv
    assert job.argv[job.argv.index("--") + 1 :] == [
        "--model-path",
        mounted("/root/v4"),
        *plan.workers[1].argv[4:],
    ]
    assert any(word.startswith('--property=BindReadOnlyPaths="-/root/v4"') for word in job.argv)


@pytest.mark.parametrize("kernels", ["cuda", "triton"])
def test_a_backend_that_is_asked_for_is_checked_on_the_card_first(host_file, kernels):
    (job,) = tuning_jobs(make_plan(host_file("blackwell", kernels=kernels)))["sglrig-decode-0.service"]
    assert (job.title.split()[0], f"--setenv=SGLRIG_KERNELS={kernels}" in job.argv) == ("check", True)
    assert tuning_jobs(make_plan(host_file("blackwell", kernels="stock"))) == {}


def tuned(plan):
    return [
        str(step).split()[4].rstrip(",")
        for step in FakeHost().deploy(Release.of(plan))
        if isinstance(step, RunJob)
    ]


def test_each_model_on_a_machine_is_tuned(host_file):
    workers = [
        {"role": "both", "gpus": "0-3"},
        {
            "role": "both",
            "gpus": "4-7",
            "profile": "deepseek-v4-flash-0731",
            "args": {"served-model-name": "new"},
        },
    ]
    assert tuned(make_plan(host_file("blackwell", workers=workers))) == ["worker-0", "worker-1"]


def test_workers_that_read_one_table_on_the_same_device_share_a_job():
    assert tuned(make_plan("sandbox-tiny-v4")) == ["prefill-0"]


def test_tuning_again_renews_a_shared_table_once():
    jobs = tuning_jobs(make_plan("blackwell"), again=True)
    assert ["--if-missing" in job.argv for (job,) in jobs.values()] == [False, True]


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
    plan, sound = make_plan(host_file("blackwell", kernels="cuda")), on_each_rank(report(attention=["cuda"]))
    assert "attention: cuda" in proof(plan, sound)
    with pytest.raises(Failed, match=complaint):
        proof(plan, sound | {"decode-0": Reports(reports)})


@pytest.mark.parametrize(
    ("rank", "complaint"),
    [
        (
            report(
                key=KEY | {"SGLANG_SM120_FLASHMLA_BACKEND": "triton"}, table=["none"], attention=["stock"]
            ),
            "SGLANG_SM120_FLASHMLA_BACKEND: unset for the tuner, triton for the rank",
        ),
        (report(key=KEY, table=["none"], attention=["stock"]), "cannot read /tables/a.json"),
        (report(), "no call of deepseek-v4-flash has reached their hooks"),
    ],
)
def test_a_table_with_winners_that_a_rank_does_not_use_fails(rank, complaint):
    plan = make_plan("blackwell")
    with pytest.raises(Failed, match=complaint):
        proof(plan, on_each_rank(rank, TABLE))
    assert "hooks live" in proof(plan, on_each_rank(rank, TABLE.model_copy(update={"has_winners": False})))


def test_each_call_names_its_backend_and_why_that_is_stock():
    reasons = {"attention": ["it was as fast at some shapes"]}
    rank = report(key=KEY, reasons=reasons, table=[TABLE.path], attention=["stock", "cuda"])
    assert proof(make_plan("blackwell"), on_each_rank(rank, TABLE)) == (
        "auto, hooks live (attention: cuda, stock; indexer: stock; table: /tables/a.json). "
        "For attention, stock serves because it was as fast at some shapes. "
        "For indexer, stock serves because SGLang has not called the function that is hooked"
    )


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"kernels": "stock"}, "the host file asks for it"),
        ({"card": "h200", "profile": "deepseek-v4-flash"}, "on sm_120 and Ampere only"),
        ({"profile": None, "model": "someone/V4"}, "names no profile"),
    ],
)
def test_a_v4_that_loads_no_kernels_says_why(host_file, keys, why):
    detected = Detected(reasoning_parser="deepseek-v4", tool_call_parser="deepseekv4", thinks=True)
    assert why in proof(
        make_plan(host_file("blackwell", **keys)).with_models(lambda one: one.with_detected(detected)), {}
    )
    assert proof(make_plan("kpro5"), {}) == "stock"
