"""What SGLang resolves for DeepSeek-V4 on the Ampere route."""

import json

import pytest

from sglrig.host.rehearsal.checkpoints import write_described
from tests.support.rehearsals import resolve

pytestmark = pytest.mark.slow


def v4(tmp_path, card="rtx-a6000", gpus="0-7", **keys):
    workers = [{"role": "both", "gpus": gpus}]
    keys = {"card": card, "profile": "deepseek-v4-flash", "workers": workers, "args": {}} | keys
    result, (worker,) = resolve(tmp_path / "host.yml", "kpro5", keys)
    return result.returncode, worker


@pytest.mark.parametrize(
    "keys",
    [
        {},
        pytest.param({"card": "a100-80gb", "gpus": "0-3"}, marks=pytest.mark.drill),
        pytest.param(
            {"card": "rtx-6000-ada", "args": {"moe-runner-backend": False}}, marks=pytest.mark.drill
        ),
    ],
    ids=["rtx-a6000", "a100", "ada"],
)
def test_it_resolves_to_marlin_with_room_for_its_context(tmp_path, keys):
    status, worker = v4(tmp_path, **keys)
    assert (status, worker["refusals"], worker["overrides"], worker["unfinished"]) == (0, [], [], "")
    assert "Mxfp4MarlinMoEMethod" in worker["quant_methods"]
    assert (worker["budget"]["context"], worker["budget"]["indexer_logits_gib"]) == (262144, 1)


@pytest.mark.drill
def test_each_shape_and_flag_that_has_no_kernel_is_named(tmp_path):
    path = write_described("deepseek-v4-flash", tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"index_n_heads": 32}))
    args = {"moe-runner-backend": "flashinfer_mxfp4", "dsv4-prefill-backend": "flashmla_sparse_q8"}
    status, worker = v4(tmp_path, model=str(path.parent), args=args)
    (refusal,) = worker["refusals"]
    assert status == 2
    for named in (
        "index_n_heads is 32",
        "--moe-runner-backend is flashinfer_mxfp4",
        "--dsv4-prefill-backend is",
    ):
        assert named in refusal


@pytest.mark.drill
def test_without_our_kernels_it_is_refused_with_the_fix(tmp_path):
    (tmp_path / "own.yml").write_text("extends: deepseek-v4-flash\nsparse_mla: false\n")
    _, worker = v4(tmp_path, profile="own.yml")
    assert any("add `profile: deepseek-v4-flash`" in one for one in worker["refusals"])
