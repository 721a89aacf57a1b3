"""`plan --resolve`, with SGLang's real code and the shipped descriptions of the checkpoints."""

import functools
import json
import shutil

import pytest
import yaml

from sglrig.base.paths import PROFILES, REHEARSALS
from sglrig.host.rehearsal.checkpoints import write_described
from sglrig.host.rehearsal.model import Rehearsal
from sglrig.host.rehearsal.show import verdict
from sglrig.plan import make_plan
from sglrig.plan.candidates import Configuration
from sglrig.runtime.build import TINY_V4_WEIGHTS
from sglrig.runtime.packages import unpacked
from sglrig.runtime.patching.series import versions
from sglrig.verify.failed_starts import causes_in
from sglrig_tiny_v4.serving import CARD_FLAGS
from tests.support.cli import sglrig
from tests.support.drills import drills_but
from tests.support.plans import pair
from tests.support.rehearsals import resolve

pytestmark = pytest.mark.slow

TWO_CARDS = [{"role": "both", "gpus": "0-1"}]
FOUR_CARDS = [{"role": "both", "gpus": "0-3"}]
DFLASH = {"block_size": 8, "target_layer_ids": [5, 33], "selector_rank": 256, "selector_top_k": 16}
SHIPPED = {
    "qwen3.6-27b": ("kpro5", {}),
    "qwen3.6-27b-fp8": ("kpro5", {"profile": "qwen3.6-27b-fp8", "workers": pair([0], [1]), "args": {}}),
    "deepseek-v4-flash-nvfp4": ("blackwell", {}),
    "deepseek-v4-flash": ("blackwell", {"profile": "deepseek-v4-flash", "workers": TWO_CARDS, "args": {}}),
    "deepseek-v4-flash-0731": (
        "blackwell",
        {"profile": "deepseek-v4-flash-0731", "workers": TWO_CARDS, "args": {}},
    ),
    "deepseek-v4.1-flash": (
        "blackwell",
        {"profile": "deepseek-v4.1-flash", "workers": FOUR_CARDS, "args": {}, "sglang": "1.0.1"},
    ),
    **{f"qwen3.8-27b{one}": ("kpro5", {"profile": f"qwen3.8-27b{one}"}) for one in ("", "-fp8", "-int4")},
}
FAULTY = {
    "promises too much": (
        "kpro5",
        {"args": {"mem-fraction-static": 0.8, "max-running-requests": 16, "context-length": 262144}},
    ),
    "no room": ("kpro5", {"args": {"mem-fraction-static": 0.6}}),
    "unknown flag": ("kpro5", {"args": {"cuda-graph-max-bs": 8}}),
    "v4 caches on decode": ("blackwell", {"args": {"disaggregation-decode-enable-radix-cache": True}}),
    "past the graphs": ("blackwell", {"workers": FOUR_CARDS, "args": {"max-running-requests": 100}}),
    "nvfp4 by default": ("blackwell", {"workers": FOUR_CARDS, "args": {"moe-runner-backend": False}}),
}


@pytest.fixture(scope="module")
def resolved(runtime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    return functools.cache(lambda name: resolve(folder / f"{name}.yml", *(SHIPPED | FAULTY)[name]))


def test_every_gpu_profile_is_rehearsed():
    assert SHIPPED.keys() == {path.stem for path in PROFILES.glob("*.yml")} - {
        "demo",
        "smollm2",
        "smollm3",
        "tiny-v4",
    }


@pytest.mark.parametrize("profile", drills_but(SHIPPED, "qwen3.6-27b", "deepseek-v4-flash-nvfp4"))
def test_each_profile_gets_what_it_promises_and_room_for_an_agent(resolved, profile):
    result, workers = resolved(profile)
    assert result.returncode == 0, result.stderr
    for worker in workers:
        assert (worker["refusals"], worker["overrides"], worker["unfinished"]) == ([], [], "")
        assert worker["budget"]["context"] >= 100_000
        assert worker["budget"]["requests"] >= 8
        assert [line for line in worker["warnings"] if "without a CUDA graph" in line] == []


@pytest.mark.parametrize("profile", drills_but(SHIPPED, "qwen3.6-27b", "deepseek-v4-flash-nvfp4"))
def test_each_profiles_size_agrees_with_the_model_that_sglang_builds(resolved, profile):
    result, workers = resolved(profile)
    plan = json.loads(result.stdout)
    built = workers[0]["budget"]["weights_gib"] * len(plan["services"][0]["gpus"]) * 2**30 / 1e9
    (model,) = plan["models"]
    # Every rank has a copy of some layers, and an MTP head has embeddings of its own until it has loaded.
    spare = 5.1 if workers[0]["settings"]["speculative_algorithm"] == "EAGLE" else 0
    assert 0.97 < (built - spare) / (model["weights_gb"] - model["weights_in_ram_gb"]) < 1.16


@pytest.mark.drill
def test_the_tiny_v4_is_accepted_on_sm120_with_the_flags_that_gpu_test_gives_it(runtime, tmp_path):
    folder = shutil.copytree(runtime / TINY_V4_WEIGHTS, tmp_path / "model")
    flags = {name.replace("_", "-"): value for name, value in CARD_FLAGS.items()}
    keys = {"profile": None, "model": str(folder), "args": flags, "workers": [{"role": "both", "gpus": [0]}]}
    result, (worker,) = resolve(tmp_path / "host.yml", "blackwell", keys)
    assert result.returncode == 0, result.stderr
    assert (worker["settings"]["moe_runner_backend"], worker["quant_methods"]) == ("triton", [])
    assert worker["budget"]["kv_tokens"] == flags["max-total-tokens"]


@pytest.mark.drill
@pytest.mark.parametrize("host", ["kpro5", "blackwell"])
def test_the_newest_release_is_rehearsed_to_the_end(tmp_path, host):
    result, workers = resolve(tmp_path / "box.yml", host, {"sglang": versions()[-1]})
    assert result.returncode == 0, result.stderr
    for worker in workers:
        assert (worker["refusals"], worker["unfinished"]) == ([], "")
        assert worker["budget"]["context"] >= 100_000


def test_kpro5_has_the_backends_and_the_draft_model(resolved):
    (worker,) = resolved("qwen3.6-27b")[1]
    expected = {
        "attention_backend": "flashinfer",
        "kv_cache_dtype": "bfloat16",
        "speculative_algorithm": "EAGLE",
    }
    assert expected.items() <= worker["settings"].items()
    assert worker["budget"]["weights_gib"] > 27  # the model alone is 25.5


def test_blackwell_has_its_backends_and_room_for_the_indexer(resolved):
    prefill, decode = resolved("deepseek-v4-flash-nvfp4")[1]
    expected = {"attention_backend": "dsv4", "moe_runner_backend": "flashinfer_cutlass", "page_size": 256}
    assert expected.items() <= decode["settings"].items()
    assert "ModelOptNvFp4FusedMoEMethod" in decode["quant_methods"]
    assert "fused MoE" in decode["precompiled"]
    assert prefill["budget"]["indexer_logits_gib"] == 2 < prefill["budget"]["outside_gib"] / 4


@pytest.mark.drill
def test_a_limit_that_sglang_would_lower_in_silence_is_named(resolved):
    result, (worker,) = resolved("promises too much")
    assert result.returncode == 0
    assert [line.split(" becomes ")[0] for line in worker["overrides"]] == [
        "--max-running-requests 16",
        "--context-length 262144",
    ]
    assert (worker["budget"]["requests"] < 8, worker["budget"]["context"] < 200_000) == (True, True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("no room", "Not enough GPU memory"),
        pytest.param("unknown flag", "--cuda-graph-max-bs", marks=pytest.mark.drill),
        pytest.param("v4 caches on decode", "only in the unified KV layout", marks=pytest.mark.drill),
        pytest.param(
            "nvfp4 by default", "flashinfer_trtllm_routed runs on sm_100 only", marks=pytest.mark.drill
        ),
    ],
)
def test_what_would_not_serve_is_refused(resolved, name, expected):
    result, _ = resolved(name)
    assert (result.returncode, expected in result.stderr) == (2, True), result.stderr


def test_the_verdict_comes_first_with_the_fix(resolved):
    def first_lines(name):
        rehearsal = Rehearsal(checkpoint="", workers=resolved(name)[1])
        return verdict(rehearsal, "0.5.23", "host.yml").splitlines()

    assert first_lines("qwen3.6-27b")[0].startswith("It can serve")
    heading, reason = first_lines("no room")
    assert (heading.startswith("It cannot serve"), "mem-fraction-static" in reason) == (True, True)


def test_sglangs_own_words_for_a_pool_that_does_not_fit_are_diagnosed(resolved):
    ((refusal,),) = [worker["refusals"] for worker in resolved("no room")[1]]
    assert "[kv-pool]" in str(*causes_in(refusal, make_plan("kpro5").workers[0]))


@pytest.mark.drill
def test_without_a_profile_the_parsers_that_fit_qwens_template_are_chosen(runtime, tmp_path):
    folder = write_described("qwen3.6-27b", tmp_path / "model")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).symlink_to(runtime / "scripted-weights" / name)
    (folder / "chat_template.jinja").symlink_to(
        unpacked(["trl==1.20.0"]) / "trl/chat_templates/qwen3_6.jinja"
    )
    result, (worker,) = resolve(tmp_path / "host.yml", "kpro5", {"profile": None, "model": str(folder)})
    assert worker["detected"] == {
        "reasoning_parser": "qwen3",
        "tool_call_parser": "qwen3_coder",
        "thinks": True,
        "thinking_switch": True,
        "keeps_reasoning": True,
        "keeps_calls": True,
    }
    assert "auto" not in json.loads(result.stdout)["services"][0]["argv"]


@pytest.mark.drill
@pytest.mark.parametrize("host", ["kpro5", "blackwell"])
def test_the_older_release_is_rehearsed_too(tmp_path, host):
    result, workers = resolve(tmp_path / "host.yml", host, {"sglang": "0.5.22"})
    assert result.returncode == 0, result.stderr
    assert all(worker["budget"] and not worker["overrides"] for worker in workers)


def test_the_stored_rehearsal_of_kpro5s_cards_is_what_sglang_gives(resolved):
    (worker,), stored = resolved("qwen3.6-27b")[1], json.loads(REHEARSALS.read_bytes())["qwen3.6-27b"]["fits"]
    (fit,) = [one for one in stored if one["card"] == "rtx-a6000"]
    assert fit["requests"] == worker["budget"]["requests"]
    assert fit["context"] == pytest.approx(worker["budget"]["kv_tokens"], rel=0.001)


@pytest.mark.drill
@pytest.mark.parametrize(
    ("profile", "card"),
    [
        *((name, "rtx-pro-6000") for name in SHIPPED),
        ("qwen3.8-27b-int4", "rtx-3090"),
        ("qwen3.8-27b-fp8", "rtx-5090"),
    ],
)
def test_a_printed_host_file_gets_all_that_was_listed(runtime, tmp_path, profile, card):
    (fit,) = json.loads(sglrig("profiles", profile, "--card", card, "--json"))
    keys = {"args": {}, "env": {}} | yaml.safe_load(sglrig("profiles", profile, "--card", card))
    result, (worker,) = resolve(tmp_path / "box.yml", "kpro5", keys)
    assert (result.returncode, worker["overrides"]) == (0, []), result.stderr
    assert (worker["budget"]["context"], worker["budget"]["requests"]) == (fit["context"], fit["requests"])


@pytest.mark.drill
def test_requests_past_the_cuda_graphs_are_named(resolved):
    (worker,) = resolved("past the graphs")[1]
    assert any("admits 100 requests, and a batch of over 32" in line for line in worker["warnings"])


@pytest.mark.drill
@pytest.mark.parametrize("release", ["0.5.22", "0.5.23"])
def test_blackwells_first_candidate_gives_the_draft_a_kernel_for_its_card(tmp_path, release):
    original = Configuration.read("blackwell", None)
    changed = yaml.safe_load(original.changed(next(iter(original.candidates.values()))).text)
    result, workers = resolve(tmp_path / "box.yml", "blackwell", changed | {"sglang": release})
    assert result.returncode == 0, result.stderr
    for worker in workers:
        assert "Mxfp4FlashinferCutlassMoEMethod" in worker["quant_methods"]
        assert "MXFP8 quantisation" in worker["precompiled"]


@pytest.mark.drill
@pytest.mark.parametrize("candidate", ["prefix cache on decode", "prefix cache in RAM"])
def test_qwens_candidates_for_the_cache_are_accepted(tmp_path, host_file, candidate):
    original = Configuration.read(host_file("kpro5", profile="qwen3.6-27b-fp8", args={}), None)
    changed = yaml.safe_load(original.changed(original.candidates[candidate]).text)
    result, workers = resolve(tmp_path / "box.yml", "kpro5", changed)
    assert result.returncode == 0, result.stderr
    assert [one["settings"]["disable_radix_cache"] for one in workers] == [False] * len(workers)


@pytest.mark.drill
@pytest.mark.parametrize(("stored", "status"), [("weight", 2), ("qweight", 0)])
def test_a_bf16_mtp_head_on_4_bit_weights_is_refused(runtime, tmp_path, stored, status):
    folder = write_described("qwen3.8-27b-int4", tmp_path / "model")
    index = {"weight_map": {f"mtp.layers.0.mlp.down_proj.{stored}": "model.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    result, _ = resolve(tmp_path / "box.yml", "kpro5", {"profile": "qwen3.8-27b-int4", "model": str(folder)})
    assert (result.returncode, "MTP head is not quantised" in result.stderr) == (status, bool(status))


@pytest.mark.drill
@pytest.mark.parametrize("is_quantised", [True, False])
def test_a_quantised_dflash2_draft_is_refused(runtime, tmp_path, is_quantised):
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128, "symmetric": True}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    packed = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": groups}
    config = {"architectures": ["DFlash2DraftModel"], "model_type": "qwen3", "dtype": "bfloat16"}
    config |= {"hidden_size": 5120, "num_hidden_layers": 2, "vocab_size": 248320, "num_target_layers": 64}
    config |= {"max_position_embeddings": 262144, "dflash_config": DFLASH}
    (folder := tmp_path / "draft").mkdir()
    (folder / "config.json").write_text(
        json.dumps(config | ({"quantization_config": packed} if is_quantised else {}))
    )
    args = dict.fromkeys(
        ("speculative-num-steps", "speculative-eagle-topk", "speculative-num-draft-tokens"), False
    )
    args |= {"speculative-algorithm": "DFLASH", "speculative-draft-model-path": str(folder)}
    result, _ = resolve(tmp_path / "box.yml", "kpro5", {"profile": "qwen3.8-27b-int4", "args": args})
    assert (result.returncode, "drafts garbage" in result.stderr) == (2 * is_quantised, is_quantised), (
        result.stderr
    )


@pytest.mark.drill
def test_v41_on_sm120_is_refused_where_its_indexer_has_no_kernel(runtime, tmp_path):
    folder = write_described("deepseek-v4.1-flash", tmp_path / "model")
    keys = {"profile": None, "model": str(folder), "workers": [{"role": "both", "gpus": "0-7"}]}
    result, _ = resolve(tmp_path / "box.yml", "blackwell", keys)
    assert (result.returncode, "candidate indexer has no kernel for sm_120" in result.stderr) == (2, True)
