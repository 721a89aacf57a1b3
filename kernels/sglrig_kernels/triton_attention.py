"""Sparse-MLA decode in Triton: a program takes one row, up to 16 heads, and one split of the tiles."""

import math

import torch
import triton
import triton.language as tl

from sglrig_kernels import layout
from sglrig_kernels.calls import Attention, Source
from sglrig_kernels.splits import MAX_SPLITS, scratch, split_count
from sglrig_kernels.triton_math import computed_once, dot, to_bf16
from sglrig_kernels.variants import TRITON, Variant

HEADS_PER_BLOCK = TRITON.most_heads
OPTIONS = {"num_warps": 8, "num_stages": 1}
_REGISTERS_OF_AN_SM = 65536

DIM = tl.constexpr(layout.HEAD_DIM)
ROPE_AT = tl.constexpr(layout.FP8_DIMS)
GROUP = tl.constexpr(layout.DIMS_PER_SCALE)
GROUPS = tl.constexpr(layout.HEAD_DIM // layout.DIMS_PER_SCALE)  # the last is rope
SIGN_AND_CODE = tl.constexpr(0x87F00000 - 2**32)
ROW_BYTES = tl.constexpr(layout.ROW_BYTES)
SCALE_BYTES = tl.constexpr(layout.SCALE_BYTES)
SPLIT_LANES = tl.constexpr(MAX_SPLITS)
LOG2_E = tl.constexpr(math.log2(math.e))
NO_SCORE = tl.constexpr(-1e30)  # finite, so that a tile of dead rows gives no inf - inf


def attend(
    call: Attention, splits: int | None, variant: Variant = TRITON
) -> tuple[torch.Tensor, torch.Tensor]:
    splits = splits or split_count(call, HEADS_PER_BLOCK, variant)
    (out, lse), (sums, weights) = call.outputs(), scratch(call, splits)
    first, second = call.sources[0], call.sources[-1]
    attend_kernel[call.rows, triton.cdiv(call.heads, HEADS_PER_BLOCK), splits](
        *(call.q, call.q.stride(0), call.q.stride(2), call.heads, call.scale * LOG2_E.value),
        *_words(first, first.width),
        *_words(second, second.width if len(call.sources) > 1 else 0),
        *(call.sink, out, lse, sums, weights),
        HEADS=HEADS_PER_BLOCK,
        SPLIT=splits > 1,
        TILE=variant.tile_rows,
        **options_of(variant),
    )
    if splits > 1:
        merge_kernel[call.rows, call.heads](sums, weights, splits, call.sink, out, lse, num_warps=4)
    return out, lse


def options_of(variant: Variant) -> dict[str, int]:
    threads = OPTIONS["num_warps"] * 32 * variant.blocks_per_sm
    return OPTIONS | {"maxnreg": min(255, _REGISTERS_OF_AN_SM // threads)}


def _words(source: Source, width: int) -> tuple[object, ...]:
    # A lone page's stride can be anything, and one that is no multiple of 16 would give narrow loads.
    page_stride = source.cache.stride(0) if len(source.cache) > 1 else 0
    cache = (source.cache, page_stride, source.page_size, source.slots)
    return *cache, source.indices, source.indices.stride(0), source.lengths, width


@triton.jit
def _length(lengths: tl.tensor, row: tl.tensor, width: tl.tensor) -> tl.tensor:
    length = width
    if lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(lengths + row), 0), width)
    return length


@triton.jit
def _keys(rows: tl.tensor, scales: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Returns [groups, tile, 64] bf16. It takes integer steps, because sm_80 and sm_86 have no FP8 type."""
    group, dims = tl.arange(0, GROUPS)[:, None, None], tl.arange(0, GROUP)[None, None, :]
    rows, scales, live = rows[None, :, None], scales[None, :, None], live[None, :, None]
    is_fp8 = group < GROUPS - 1
    codes = tl.load(rows + group * GROUP + dims, live & is_fp8, other=0).to(tl.int8, bitcast=True)
    exponents = tl.load(scales + group, live & is_fp8, other=0).to(tl.int32)
    rope = (rows + ROPE_AT + group * 0).to(tl.pointer_type(tl.bfloat16))
    rope = tl.load(rope + dims, live & ~is_fp8, other=0.0)
    # In a float's top bits, a code is 2^120 times too small, subnormal or not.
    small = ((codes.to(tl.int32) << 20) & SIGN_AND_CODE).to(tl.float32, bitcast=True)
    values = to_bf16(small * 2.0**120 * (exponents << 23).to(tl.float32, bitcast=True))
    return computed_once(tl.where(is_fp8, values, rope))


@triton.jit
def _normaliser(
    sink: tl.tensor, head: tl.tensor, mask: tl.tensor, most: tl.tensor, total: tl.tensor
) -> tl.tensor:
    whole = total
    if sink is not None:
        whole += tl.exp2(tl.load(sink + head, mask) * LOG2_E - most)
    return tl.where(total == 0, 0.0, 1 / whole)


@triton.jit
def _lse(most: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.where(total == 0, float("inf"), (most + tl.log2(total)) / LOG2_E)


_ANY_SIZE = [f"{name}{source}" for source in "01" for name in ("page_size", "slots", "index_stride", "width")]


@triton.jit(do_not_specialize=["heads", *_ANY_SIZE])
def attend_kernel(
    q: tl.tensor,
    q_row_stride: tl.tensor,
    q_head_stride: tl.tensor,
    heads: tl.tensor,
    scale: tl.tensor,
    cache0: tl.tensor,
    page_stride0: tl.tensor,
    page_size0: tl.tensor,
    slots0: tl.tensor,
    indices0: tl.tensor,
    index_stride0: tl.tensor,
    lengths0: tl.tensor,
    width0: tl.tensor,
    cache1: tl.tensor,
    page_stride1: tl.tensor,
    page_size1: tl.tensor,
    slots1: tl.tensor,
    indices1: tl.tensor,
    index_stride1: tl.tensor,
    lengths1: tl.tensor,
    width1: tl.tensor,
    sink: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
    sums: tl.tensor,
    weights: tl.tensor,
    HEADS: tl.constexpr,
    SPLIT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row, split, splits = tl.program_id(0).to(tl.int64), tl.program_id(2), tl.num_programs(2)
    head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)
    real = head < heads
    length0, length1 = _length(lengths0, row, width0), _length(lengths1, row, width1)
    tiles0 = tl.cdiv(length0, TILE)
    tiles = tiles0 + tl.cdiv(length1, TILE)

    # Each product is a batch over the groups of 64 dims. Triton then gives each warp one group, where a plain
    # product would have every warp hold all of q.
    dims = tl.arange(0, GROUPS)[:, None, None] * GROUP + tl.arange(0, GROUP)[None, None, :]
    queries = (q + row * q_row_stride + head.to(tl.int64) * q_head_stride)[None, :, None]
    queries = tl.load(queries + dims, real[None, :, None], 0.0)
    weighted = tl.zeros((GROUPS, HEADS, GROUP), tl.float32)
    most, total = tl.full((HEADS,), NO_SCORE, tl.float32), tl.zeros((HEADS,), tl.float32)

    for tile in range(tiles * split // splits, tiles * (split + 1) // splits):
        if tile < tiles0:
            cache, page_stride, page_size, slots = cache0, page_stride0.to(tl.int64), page_size0, slots0
            listed, start, length = indices0 + row * index_stride0, tile * TILE, length0
        else:
            cache, page_stride, page_size, slots = cache1, page_stride1.to(tl.int64), page_size1, slots1
            listed, start, length = indices1 + row * index_stride1, (tile - tiles0) * TILE, length1
        place = start + tl.arange(0, TILE)
        slot = tl.load(listed + place, place < length, other=-1)
        live = (slot >= 0) & (slot < slots)
        slot = tl.where(live, slot, 0)
        page, within = cache + (slot // page_size) * page_stride, (slot % page_size).to(tl.int64)
        rows, scales = (
            page + within * ROW_BYTES,
            page + page_size.to(tl.int64) * ROW_BYTES + within * SCALE_BYTES,
        )

        keys = _keys(rows, scales, live)
        scores = tl.sum(dot(queries, tl.trans(keys, 0, 2, 1), tl.zeros((GROUPS, HEADS, TILE), tl.float32)), 0)
        scores = tl.where(live[None, :], scores * scale, -float("inf"))
        new_most = tl.maximum(most, tl.max(scores, 1))
        kept, shares = tl.exp2(most - new_most), tl.exp2(scores - new_most[:, None])
        most, total = new_most, total * kept + tl.sum(shares, 1)
        shares = tl.broadcast_to(to_bf16(shares)[None], GROUPS, HEADS, TILE)
        weighted = dot(shares, keys, weighted * kept[None, :, None])

    at = row * heads + head
    if SPLIT:
        at = at * splits + split
        tl.store(weights + at * 2, most, real)
        tl.store(weights + at * 2 + 1, total, real)
        tl.store((sums + at * DIM)[None, :, None] + dims, weighted, (real & (total != 0))[None, :, None])
    else:
        tl.store(lse + at, _lse(most, total), real)
        factor = _normaliser(sink, head, real, most, total)[None, :, None]
        tl.store((out + at * DIM)[None, :, None] + dims, to_bf16(weighted * factor), real[None, :, None])


@triton.jit(do_not_specialize=["splits"])
def merge_kernel(
    sums: tl.tensor, weights: tl.tensor, splits: tl.tensor, sink: tl.tensor, out: tl.tensor, lse: tl.tensor
) -> None:
    head = tl.program_id(1)
    at = tl.program_id(0).to(tl.int64) * tl.num_programs(1) + head
    split = tl.arange(0, SPLIT_LANES)
    each = at * splits + split
    mosts = tl.load(weights + each * 2, split < splits, other=NO_SCORE)
    totals = tl.load(weights + each * 2 + 1, split < splits, other=0.0)
    most = tl.max(mosts)
    shares = tl.exp2(mosts - most)
    total = tl.sum(totals * shares)
    dims = tl.arange(0, DIM)
    parts = tl.load(
        sums + each[:, None] * DIM + dims, (totals != 0)[:, None], other=0.0
    )  # an empty split wrote none
    merged = tl.sum(parts * shares[:, None], 0) * _normaliser(sink, head, head >= 0, most, total)
    tl.store(out + at * DIM + dims, to_bf16(merged))
    tl.store(lse + at, _lse(most, total))
