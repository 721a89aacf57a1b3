"""Each target's machine code without its card, and the cost model that reads it."""

import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from fake_card import emulator_of
from inputs import make
from sglrig_kernels import cost
from sglrig_kernels.cost import hardware, sass
from sglrig_kernels.cost.compiling import Compiled
from sglrig_kernels.cuda import build, launch
from sglrig_kernels.variants import CUDA, VARIANTS

pytestmark = pytest.mark.no_gpu

SHARED_KIB = {80: 164, 86: 100, 89: 100, 90: 228, 120: 100}  # of an SM, of which each block loses 1
COMPILE_THE_REST = """
import sys, pathlib
from sglrig_kernels import triton_attention, triton_indexer
from sglrig_kernels.cost.compiling import compile_triton
sm, folder = int(sys.argv[1]), pathlib.Path(sys.argv[2])
whole = {"HEADS": 16, "SPLIT": False, "TILE": triton_attention.TRITON.tile_rows}
for kernel, constants, options, types in (
    (triton_attention.attend_kernel, whole, triton_attention.options_of(triton_attention.TRITON), {}),
    (triton_attention.merge_kernel, {}, {"num_warps": 4}, {}),
    (triton_indexer.index_kernel, {"FP8": sm >= 89}, triton_indexer.OPTIONS, {"q": "*u8"}),
):
    function, shared = compile_triton(kernel, constants, options, sm, folder, **types)
    names = [one.opcode.split(".")[0] for one in function.code]
    print(function.spilled_bytes, shared, any(name.endswith("MMA") for name in names))
"""


def python(*words):
    """Triton cannot compile in a process where it interprets."""
    path = os.pathsep.join([str(Path(build.__file__).parents[2]), *sys.path])
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": path}
    return subprocess.check_output([sys.executable, *map(str, words)], env=env, text=True)


@pytest.fixture(scope="module")
def costs():
    return json.loads(python("-m", "sglrig_kernels", "cost", "--json"))


def ours(costs, *targets):
    own = [one for one in costs if one["backend"] in ("cuda", "triton") and one["sm"] in targets]
    assert len(own) == len(VARIANTS) * len(targets)
    return own


def test_memory_is_the_limit_of_each_variant_on_sm_120_and_sm_86(costs):
    """With four rows of 16 heads, a cache row feeds as many products as one row of 64 would."""
    assert {one["limit"] for one in ours(costs, 86, 120) if one["query_rows"] < 4} == {"memory"}


def test_a_prefill_takes_fewer_cycles_in_groups_and_is_not_limited_by_memory():
    found = json.loads(
        python("-m", "sglrig_kernels", "cost", "--prefill", "--json", "--sm", 86, "--heads", 8)
    )
    c128 = {one["variant"]: one for one in found if one["layer"] == "C128 128K"}
    assert c128["cuda/four-rows"]["cycles"] < c128["cuda/paired-rows"]["cycles"] < c128["cuda"]["cycles"]
    assert "memory" not in {one["limit"] for one in c128.values()}


def test_the_count_of_matrix_instructions_agrees_with_the_formula_and_the_emulator(costs):
    for one in ours(costs, *build.TARGETS):
        flop = 2 * 2 * 512 * one["heads"] * one["query_rows"]
        assert one["instructions_per_row"]["tensor"] == flop / (2 * 16 * 8 * 16)
        assert one["unknown_opcodes"] == []
    emulator_of(CUDA).attend(make("cpu", 16, window=(64,), extra=None))
    assert emulator_of(CUDA).counts.multiplies / 64 == ours(costs, 120)[0]["instructions_per_row"]["tensor"]


@pytest.mark.skipif(not find_spec("flashinfer"), reason="it needs SGLang and FlashInfer")
def test_the_peers_are_counted_the_same_way(costs):
    peers = {one["backend"]: one for one in costs if one["sm"] == 120}
    assert peers["flashinfer"]["instructions_per_row"]["tensor"] > 0
    assert peers["sglang-triton"]["limit"] != "memory"
    assert peers["flashinfer"]["unknown_opcodes"] == peers["sglang-triton"]["unknown_opcodes"] == []


@pytest.mark.parametrize("sm", build.TARGETS)
def test_each_variant_fits_as_many_blocks_on_an_sm_as_it_counts_on(costs, sm):
    for variant, one in zip(VARIANTS.values(), ours(costs, sm), strict=True):
        sizes = [(one["registers"], one["spilled_bytes"], one["shared_bytes"])]
        for heads in launch.HEADS_PER_BLOCK if variant.backend == "cuda" else ():
            library, group = build.built(sm, variant), launch.heads_per_block(heads, variant)
            function = sass.function_in(library, f"attendILi{group // 8 * variant.query_rows}E")
            sizes.append(
                (function.registers, function.spilled_bytes, launch.load(library).shared_bytes(group))
            )
        for registers, spilled, shared in sizes:
            assert spilled == 0, variant
            assert registers * 256 * variant.blocks_per_sm <= 65536, variant
            assert (shared + 1024) * variant.blocks_per_sm <= SHARED_KIB[sm] * 1024, variant


@pytest.mark.parametrize("sm", build.TARGETS)
def test_the_other_triton_kernels_fit(sm, tmp_path):
    said = [line.split() for line in python("-c", COMPILE_THE_REST, sm, tmp_path).splitlines()]
    assert [(spilled, has_mma) for spilled, _, has_mma in said] == [
        ("0", "True"),
        ("0", "False"),
        ("0", "True"),
    ]
    assert max(int(shared) for _, shared, _ in said) <= (SHARED_KIB[sm] - 1) * 1024


LISTING = """
    /*0000*/      MUFU.RCP R1, R1 ;
    /*0010*/      HMMA.16816.F32.BF16 R4, R8, R12, R4 ;
    /*0020*/      UBLKCP.S.G [UR22], [UR14], UR4 ;
    /*0030*/  @P0 BRA.U.ANY 0x20 ;
    /*0040*/ @!P1 LDS.128 R8, [R2] ;
    /*0050*/      BRA.U UP0, 0x10 ;
    /*0060*/      EXIT ;
    /*0070*/      WARPSYNC.ALL ;
    /*0080*/      BRA 0x0 ;
"""


def test_a_loop_is_counted_without_what_surrounds_it():
    function = sass.Function(sass.instructions(LISTING), 0, 0, 0)
    counts = {"HMMA.16816.F32.BF16": 1, "UBLKCP.S.G": 32, "BRA.U.ANY": 32, "LDS.128": 1, "BRA.U": 1}
    assert function.loop("HMMA") == counts
    with pytest.raises(ValueError, match="no loop holds MUFU"):
        function.loop("MUFU")
    with pytest.raises(ValueError, match="unknown number of turns"):
        sass.Function(sass.instructions(LISTING.replace(".ANY", "")), 0, 0, 0).loop("HMMA")


@pytest.mark.parametrize(
    ("opcodes", "limit"),
    [
        ({"LOP3.LUT": 200}, "memory"),
        ({"LOP3.LUT": 240}, "alu"),
        ({"FFMA": 300, "LOP3.LUT": 200}, "issue"),
        ({"LDSM.16.M88.4": 30}, "lsu"),
        ({"MUFU.EX2": 60}, "xu"),
        ({"HMMA.16816.F32.BF16": 30}, "tensor"),
    ],
)
def test_the_busiest_pipe_is_the_limit_once_it_needs_longer_than_memory(opcodes, limit):
    """An RTX A6000 delivers a row to an SM every 116 cycles."""
    compiled = Compiled("default", sass.Function([], 0, 0, 0), 0, 16, 1, Counter(opcodes))
    got = cost.cost_of("cuda", compiled, 86, 16)
    assert got.limit == limit
    assert (got.instruction_limit_gb_per_s > hardware.CARDS[86].gigabytes_per_second) == (limit == "memory")
    assert f"| {limit} |" in cost.markdown([got]).splitlines()[-1]


def test_ranks_that_start_together_build_once(tmp_path, monkeypatch):
    builds = []

    def compile_library(sm, output, variant):
        builds.append(sm)
        subprocess.run(["sh", "-c", 'printf half > "$0"; sleep 0.2; printf whole > "$0"', output], check=True)

    monkeypatch.setenv("SGLRIG_KERNELS_HOME", str(tmp_path))
    monkeypatch.setattr(build, "compile_library", compile_library)
    with ThreadPoolExecutor(8) as ranks:
        assert set(ranks.map(lambda sm: build.built(sm).read_text(), [120] * 8)) == {"whole"}
    assert builds == [120]
