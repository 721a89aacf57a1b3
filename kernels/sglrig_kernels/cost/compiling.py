"""Compiles our attention kernels and their peers for a target, without its card."""

import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from sglrig_kernels import peers, triton_attention
from sglrig_kernels.cost.sass import Function, function_in
from sglrig_kernels.cuda import build, launch
from sglrig_kernels.variants import DEFAULT, Variant

_CUDA_WARPS = 8
TRITON_TYPES = {
    "*bf16": "q out Q_ptr cache_bf16_ptr O_ptr",
    "*u8": "cache cache0 cache1 cache_uint8_ptr",
    "*fp8e4nv": "cache_fp8_ptr",
    "*i32": "indices0 indices1 lengths lengths0 lengths1 table indices_ptr topk_len_ptr",
    "*fp32": "sink lse sums weights logits LSE_ptr",
    "fp32": "scale sm_scale",
    "i64": "page_bytes scale_section_off",
}
_FLASHINFER_SOURCE = """
#include <flashinfer/attention/sparse_mla_sm120/execution/decode_launch.cuh>
using namespace flashinfer::sparse_mla_sm120;
using Tiles = DecodeTileCfg<ModelType::DSV4>;
static_assert(Tiles::BI == 64 && Tiles::N_WARPS == 8 && Tiles::IO_WARPS == 1 && HPB == 16,
              "its tiles have changed");
void* kernel = reinterpret_cast<void*>(sparse_mla_decode_dsv4_kernel<ModelType::DSV4, %d>);
"""


@dataclass(frozen=True)
class Compiled:
    variant: str
    function: Function
    shared_bytes: int | None  # None if only its launcher knows
    heads_per_block: int
    tile_rows: int
    per_tile: Counter[str]  # the opcodes that all warps of a block run for one tile
    query_rows: int = 1


def ours(variant: Variant, sm: int, heads: int, folder: Path) -> Iterator[Compiled]:
    if variant.backend == "cuda":
        library, group, warps = build.built(sm, variant), launch.heads_per_block(heads, variant), _CUDA_WARPS
        function = function_in(library, f"attendILi{group // 8 * variant.query_rows}E")
        shared = launch.load(library).shared_bytes(group)
    else:
        group, options = variant.most_heads, triton_attention.options_of(variant)
        constants, warps = {"HEADS": group, "SPLIT": True, "TILE": variant.tile_rows}, options["num_warps"]
        function, shared = compile_triton(triton_attention.attend_kernel, constants, options, sm, folder)
    per_tile = _times(function.loop("HMMA"), warps)
    yield Compiled(variant.name, function, shared, group, variant.tile_rows, per_tile, variant.query_rows)


def sglang_triton(sm: int, heads: int, folder: Path) -> Iterator[Compiled]:
    """Yields each configuration among which it autotunes. A program takes one head."""
    tuner = peers.sglang_triton_module()._tiled_sparse_decode_kernel
    for config in tuner.configs:
        rows, warps = config.kwargs["BLOCK_T"], config.num_warps
        constants = {"has_topk_len": True, "NOPE_PAD": 512, "ROPE_DIM": 64, "BLOCK_T": rows}
        options = {"num_warps": warps, "num_stages": config.num_stages}
        function, shared = compile_triton(tuner.fn, constants, options, sm, folder)
        yield Compiled(
            f"{rows} rows, {warps} warps", function, shared, 1, rows, _times(function.loop("MUFU.EX2"), warps)
        )


def flashinfer(sm: int, heads: int, folder: Path) -> Iterator[Compiled]:
    """Yields its decode kernel, in which one warp copies and eight compute."""
    spec = find_spec("flashinfer")
    if spec is None or spec.origin is None:
        raise ImportError("FlashInfer is not on the import path")
    data, source, cubin = (
        Path(spec.origin).with_name("data"),
        folder / "flashinfer.cu",
        folder / "flashinfer.cubin",
    )
    source.write_text(_FLASHINFER_SOURCE % (heads if heads in (8, 16, 32, 64, 128) else 0))
    argv = [str(build.find_nvcc()), "-std=c++17", "-O3", "-use_fast_math", "-DNDEBUG", "-w", "-cubin"]
    argv.append("--expt-relaxed-constexpr")
    argv += [f"-gencode=arch=compute_{sm}a,code=sm_{sm}a", "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"]
    argv += [f"-I{data / one}" for one in ("include", "cccl/libcudacxx/include", "cccl/cub", "cccl/thrust")]
    result = subprocess.run([*argv, "-o", str(cubin), str(source)], capture_output=True, text=True)
    if result.returncode:
        raise build.BuildFailed(result.stderr[:500])
    function = function_in(cubin, "sparse_mla_decode_dsv4_kernel")
    yield Compiled(
        DEFAULT, function, None, 16, 64, _times(function.loop("QMMA"), 8) + function.loop("UBLKCP")
    )


def compile_triton(
    kernel: Any,
    constants: Mapping[str, object],
    options: Mapping[str, int],
    sm: int,
    folder: Path,
    **types: str,
) -> tuple[Function, int]:
    """Returns the function, and its bytes of shared memory. `types` overrides those in TRITON_TYPES."""
    types = {one: kind for kind, names in TRITON_TYPES.items() for one in names.split()} | types
    signature = {one: "constexpr" if one in constants else types.get(one, "i32") for one in kernel.arg_names}
    # At V4's shapes, each pointer and integer that a launch may specialise is a multiple of 16.
    aligned = {
        (param.num,): [["tt.divisibility", 16]]
        for param in kernel.params
        if not param.do_not_specialize and signature[param.name][0] in "*i"
    }
    source = triton.compiler.ASTSource(kernel, signature, dict(constants), aligned)
    compiled = triton.compile(source, GPUTarget("cuda", sm, 32), dict(options))
    cubin = folder / f"{compiled.hash}.cubin"
    cubin.write_bytes(compiled.asm["cubin"])
    return function_in(cubin, compiled.name), int(compiled.metadata.shared)


def _times(counts: Counter[str], factor: int) -> Counter[str]:
    return Counter({opcode: count * factor for opcode, count in counts.items()})
