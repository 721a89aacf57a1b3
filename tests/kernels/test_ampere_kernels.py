"""Each kernel that SGLang asks for on the Ampere route, compiled for the card."""

import json
import re
import subprocess

import pytest

from sglrig.base.paths import ASSETS
from sglrig.host.rehearsal.checkpoints import write_described
from sglrig.plan import make_plan
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.runtime.packages import stock_tree, unpacked
from sglrig.runtime.patching.series import versions
from sglrig.runtime.recipe import lock_file
from tests.support.fake_card import on_a_fake_card
from tests.support.toolkit import cuda_toolkit, runtimes_cuda

pytestmark = pytest.mark.drill

# The cards of a worker, their multiprocessors, and the KiB of shared memory that a block may have.
LAYOUTS = {"rtx-a6000": ("0-7", 84, 99), "a100-80gb": ("0-3", 108, 163)}
WITH_THE_ROUTE = [one for one in versions() if one != "0.5.14"]
LAYERS = 5  # the later ones repeat these
MTP = {
    "speculative-algorithm": "EAGLE",
    "speculative-num-steps": 3,
    "speculative-eagle-topk": 1,
    "speculative-num-draft-tokens": 4,
}
# Those of sglang-kernel's library for all cards. Its other libraries, and DeepGEMM, need sm_90.
PREBUILT = {"sgl_kernel.rmsnorm", "sgl_kernel.moe_align_block_size"}
# These need the values of tensors, and have no kernel that is V4's own.
WITHOUT = {"disable-radix-cache": True, "sampling-backend": "pytorch"}


def packages_of(runtime):
    return runtimes_cuda(runtime).resolve().parents[1]


@pytest.fixture(scope="module")
def wheel():
    return unpacked(re.findall(r"(?m)^sglang-kernel==\S+", lock_file(DEFAULT_SGLANG, "cuda").read_text()))


@pytest.fixture(scope="module")
def tools(runtime, wheel, tmp_path_factory):
    """Returns the variables that give SGLang its compilers, and the fake of CUDA's runtime."""
    folder = tmp_path_factory.mktemp("cuda")
    toolkit, fake = cuda_toolkit(runtime, folder / "toolkit"), folder / "cudart.so"
    includes = [f"-I{toolkit / 'include'}", f"-I{packages_of(runtime) / 'tvm_ffi/include'}"]
    source = ASSETS / "simulation/sglrig_trace/cudart.cpp"
    subprocess.run(["g++", "-shared", "-fPIC", *includes, source, "-o", fake], check=True)
    return {
        "CUDA_HOME": str(toolkit),
        "LD_PRELOAD": str(fake),
        "TRACE_SCALAR_TYPES": str(wheel / "sgl_kernel/scalar_type.py"),
        "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": "python",
        "TORCHDYNAMO_DISABLE": "1",  # Inductor writes its kernels for the card that it finds
    }


@pytest.fixture
def trace(tools, host_file, tmp_path):
    def run(card, args=(), model=None, kib=None, ranks=None, **keys):
        gpus, multiprocessors, own_kib = LAYOUTS[card]
        keys = {"profile": "deepseek-v4-flash", "workers": [{"role": "both", "gpus": gpus}]} | keys
        args = WITHOUT | {"max-total-tokens": 1_000_000} | dict(args)
        plan = make_plan(host_file("kpro5", card=card, args=args, **keys))
        past_the_guards = {"skip-tokenizer-init": True} | ({"tp-size": str(ranks)} if ranks else {})
        plan = plan.with_workers(lambda worker: worker.but(flags=worker.flags | past_the_guards))
        facts = {
            "TRACE_SM": plan.card.sm,
            "TRACE_MULTIPROCESSORS": multiprocessors,
            "TRACE_SHARED_BYTES": (kib or own_kib) * 1024,
            "TRACE_LAUNCHES": tmp_path / "launches",
        }
        env = tools | {name: str(value) for name, value in facts.items()}
        return on_a_fake_card(plan, model or first_layers(plan, tmp_path / "model"), "sglrig_trace", env=env)

    return run


def first_layers(plan, folder):
    path = write_described(plan.models[0].checkpoint, folder) / "config.json"
    config = json.loads(path.read_text())
    ratios, layers = config["compress_ratios"], config["num_hidden_layers"]
    assert set(ratios[:LAYERS]) == set(ratios)
    assert config["num_hash_layers"] < LAYERS
    config |= {"num_hidden_layers": LAYERS, "compress_ratios": ratios[:LAYERS] + ratios[layers:]}
    if "dspark_target_layer_ids" in config:
        config["dspark_target_layer_ids"] = [
            one - layers + LAYERS for one in config["dspark_target_layer_ids"]
        ]
    path.write_text(json.dumps(config))
    return folder


def check(found, *modes):
    kernels = found["kernels"]
    assert [one for one in kernels if one["fault"]] == []
    assert {one["name"] for one in kernels if one["compiler"] == "prebuilt"} <= PREBUILT
    assert {"EXTEND", *modes} <= {mode.split()[1] for mode in found["modes"]}
    for needed in (
        "sglrig_kernels.cuda",
        "index_kernel",
        "gptq_marlin_gemm",
        "moe_wna16_marlin_gemm",
        "topk_v1",
    ):
        assert any(needed in one["name"] for one in kernels), needed
    print(len({one["name"] for one in kernels}), len(kernels), max(one["shared_bytes"] for one in kernels))


@pytest.mark.parametrize("card", LAYOUTS)
def test_each_kernel_compiles_and_fits_the_cards_shared_memory(trace, card):
    check(trace(card), "DECODE")


@pytest.mark.parametrize("card", LAYOUTS)
def test_so_do_those_of_mtp(trace, card):
    check(trace(card, MTP), "TARGET_VERIFY", "DRAFT_EXTEND_V2")


def test_so_do_those_of_dspark(trace):
    found = trace("rtx-a6000", profile="deepseek-v4-flash-0731")
    check(found, "TARGET_VERIFY")
    assert any("dspark" in mode.lower() for mode in found["modes"])


@pytest.mark.parametrize("version", [one for one in WITH_THE_ROUTE if one != DEFAULT_SGLANG])
def test_so_do_those_of_each_other_release(trace, version):
    check(trace("rtx-a6000", MTP, sglang=version), "TARGET_VERIFY")


def test_so_do_those_of_the_tiny_v4_that_a_card_is_tested_with(trace, in_runtime, runtime, tmp_path):
    write = f"c.write_checkpoint(c.Path({str(tmp_path / 'tiny')!r}), quantised=True)"
    in_runtime(runtime / "bin/python", "-c", f"import sglrig_tiny_v4.checkpoint as c; {write}")
    args = {"context-length": 4096, "chunked-prefill-size": 256, "max-total-tokens": 32768}
    args |= {"swa-full-tokens-ratio": 0.5, "max-running-requests": 4}
    check(trace("rtx-a6000", args, tmp_path / "tiny", ranks=1), "DECODE")


@pytest.mark.parametrize("version", WITH_THE_ROUTE)
def test_the_route_sets_each_switch_that_sglang_changes_on_sm_120(in_runtime, runtime, version):
    settings = stock_tree(version) / "sglang/srt"
    on_sm120 = (settings / "arg_groups/model_hook.py").read_text().split("if get_platform().is_sm120:")[1]
    theirs = re.findall(r"envs\.(\w+)\.set\((\w+)\)", on_sm120.partition("elif")[0])
    defaults = (settings / "environ.py").read_text()
    changed = {
        name: str(int(on == "True")) for name, on in theirs if f"{name} = EnvBool({on})" not in defaults
    }
    show = "import json; from sglrig_kernels.ampere import *; print(json.dumps(SWITCHES | DEFAULTS))"
    ours = json.loads(in_runtime(runtime / "bin/python", "-c", show))
    assert len(changed) > 4
    assert changed.items() <= ours.items()


def test_a_kernel_that_needs_more_shared_memory_is_seen(trace):
    with pytest.raises(AssertionError, match="CUDA error: invalid argument"):  # top-k takes 70 KiB
        trace("rtx-a6000", kib=60)


NEEDS_FP8 = """
import torch
from sglrig_kernels import samples, triton_indexer
from sglrig_kernels.calls import indexer_call
from sglrig_trace import compilers, record
compilers.watch_triton(found := record.Record(99 * 1024), 86)
q, cache, weights, lengths, table, _, width, _ = samples.indexing(samples.indexer_cache(2, "cpu"), [9], 64)
triton_indexer.has_fp8 = lambda _: True
triton_indexer.index(indexer_call(q, cache, weights, lengths, table, width), False)
print(found.kernels)
"""


def test_a_kernel_that_needs_a_newer_card_is_seen(in_runtime, runtime):
    said = in_runtime(runtime / "bin/python", "-c", NEEDS_FP8, path=[ASSETS, ASSETS / "simulation"])
    assert "fp8e4nv not supported" in said


def test_sglang_kernels_common_library_has_code_for_ampere(wheel, runtime):
    tool = packages_of(runtime) / "triton/backends/nvidia/bin/cuobjdump"
    listed = subprocess.check_output(
        [tool, "-lelf", wheel / "sgl_kernel/sm100/common_ops.abi3.so"], text=True
    )
    assert listed.count("sm_80.") == listed.count("sm_89.") > 0
