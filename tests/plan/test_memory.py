import pytest

from sglrig.plan import make_plan
from tests.support.plans import flag, pair, refusal


@pytest.mark.parametrize("args", [{"mem-fraction-static": 0.8}, {"mem-fraction": "0.80"}])
def test_the_weights_must_fit_in_the_plans_own_fraction(host_file, args):
    said = refusal(host_file("kpro5", card="rtx-5090", args=args))
    assert "needs 52 GiB for weights" in said
    assert "mem-fraction-static 0.8 allows 51.2" in said
    assert "raise mem-fraction-static well above 0.86" in said


def test_the_profiles_own_fraction_leaves_no_cache_on_two_rtx_5090(host_file):
    assert "leaves no room for the KV cache" in refusal(host_file("kpro5", card="rtx-5090"))


@pytest.mark.parametrize(
    "keys",
    [
        {"args": {"mem-fraction-static": 0.95}},
        {"args": {"cpu-offload-gb": 8}},
        {"args": {"quantization": "fp8"}},
        {"model": "/models/Qwen3.6-27B-AWQ"},
    ],
)
def test_flags_that_make_room_are_counted(host_file, keys):
    assert make_plan(host_file("kpro5", card="rtx-5090", **keys)).card.memory_gb == 32


def test_weights_are_in_decimal_gigabytes_and_cards_in_binary(host_file):
    # 160 GB are 149.0 GiB, and two cards allow 153.6 GiB.
    keys = {"profile": "deepseek-v4-flash", "workers": [{"role": "both", "gpus": "0-1"}]}
    assert (
        make_plan(host_file("blackwell", **keys, args={"mem-fraction-static": 0.8})).models[0].weights_gb
        == 160
    )
    assert "149 GiB" in refusal(host_file("blackwell", **keys, args={"mem-fraction-static": 0.77}))


@pytest.mark.parametrize("fraction", [0, 85, -0.5])
def test_a_fraction_out_of_range_is_refused(host_file, fraction):
    assert "not above 0 and at most 1" in refusal(host_file("kpro5", args={"mem-fraction-static": fraction}))


LONG = {"context-length": 1048576, "mem-fraction-static": 0.92}


def test_a_context_whose_indexer_logits_cannot_fit_is_refused_for_prefill_alone(host_file):
    said = refusal(host_file("blackwell", args=LONG))
    assert "workers[0] would die on a long prompt: the indexer's logits take 8.0 GiB" in said
    assert "chunked-prefill-size: 4096" in said
    assert "workers[1]" not in said


@pytest.mark.parametrize(
    "keys",
    [
        {"args": LONG | {"chunked-prefill-size": 4096}},
        {"args": LONG | {"mem-fraction-static": 0.8}},
        {"args": LONG, "env": {"SGLANG_FP8_PAGED_MQA_LOGITS_TORCH": 0}},
        {"args": LONG, "card": "h200", "profile": "deepseek-v4-flash"},
    ],
)
def test_the_whole_context_is_allowed_where_the_logits_have_room(host_file, keys):
    assert make_plan(host_file("blackwell", **keys)).models[0].context == 1048576


def test_blackwell_leaves_several_times_the_logits_of_its_longest_prompt():
    prefill = make_plan("blackwell").workers[0]
    logits = int(flag(prefill, "chunked-prefill-size")) * int(flag(prefill, "context-length"))
    assert 4 * logits < 96 * 2**30 * (1 - float(flag(prefill, "mem-fraction-static")))


def test_a_request_may_wait_an_hour_for_prefill(host_file):
    for worker in make_plan(host_file("blackwell", workers=pair("0-3", "4-7"))).workers:
        limits = [worker.env[f"SGLANG_DISAGGREGATION_{end}_TIMEOUT"] for end in ("WAITING", "BOOTSTRAP")]
        assert limits == ["3600", "3600"]
