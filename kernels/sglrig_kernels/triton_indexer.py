"""The indexer's logits in Triton. The programs of a row stride over its live pages, and touch no others."""

import torch
import triton
import triton.language as tl

from sglrig_kernels import layout
from sglrig_kernels.calls import Indexing
from sglrig_kernels.splits import multiprocessors

OPTIONS = {"num_warps": 4, "num_stages": 2}
_BLOCKS_PER_SM = 4
_FIRST_WITH_FP8 = (8, 9)

HEADS = tl.constexpr(layout.INDEX_HEADS)
DIM = tl.constexpr(layout.INDEX_DIM)
PAGE_ROWS = tl.constexpr(layout.INDEX_PAGE_ROWS)
SCALES_AT = tl.constexpr(layout.INDEX_SCALES_AT)


def index(call: Indexing, clean: bool) -> torch.Tensor:
    rows, listed = call.page_table.shape
    logits = call.weights.new_empty(rows, call.width)
    if clean:
        logits.fill_(-torch.inf)
    longest = min(call.width, listed * layout.INDEX_PAGE_ROWS)
    if rows and longest:
        programs = min(triton.cdiv(_BLOCKS_PER_SM * multiprocessors(call.q.device), rows), listed)
        index_kernel[rows, programs](
            *(call.q.view(torch.uint8), call.q.stride(0), call.q.stride(2)),
            *(call.cache, call.cache.stride(0) if len(call.cache) > 1 else 0, len(call.cache)),
            *(call.weights, call.weights.stride(0), call.lengths, longest),
            *(call.page_table, call.page_table.stride(0), logits, call.width),
            FP8=has_fp8(call.q.device),
            **OPTIONS,
        )
    return logits


def has_fp8(device: torch.device) -> bool:
    return device.type == "cuda" and bool(torch.cuda.get_device_capability(device) >= _FIRST_WITH_FP8)


@triton.jit
def _operand(codes: tl.tensor, FP8: tl.constexpr) -> tl.tensor:
    """Without FP8 hardware, a code becomes an fp16 that is exactly 256 times too small."""
    if FP8:
        values = codes.to(tl.float8e4nv, bitcast=True)
    else:
        wide = codes.to(tl.uint16)
        values = (((wide & 0x80) << 8) | ((wide & 0x7F) << 7)).to(tl.uint16).to(tl.float16, bitcast=True)
    return values


@triton.jit(do_not_specialize=["pages", "longest", "table_stride", "width"])
def index_kernel(
    q: tl.tensor,
    q_row_stride: tl.tensor,
    q_head_stride: tl.tensor,
    cache: tl.tensor,
    page_stride: tl.tensor,
    pages: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    lengths: tl.tensor,
    longest: tl.tensor,
    table: tl.tensor,
    table_stride: tl.tensor,
    logits: tl.tensor,
    width: tl.tensor,
    FP8: tl.constexpr,
) -> None:
    row, first = tl.program_id(0).to(tl.int64), tl.program_id(1)
    length = tl.minimum(tl.load(lengths + row), longest)
    if first * PAGE_ROWS >= length:
        return
    head, dims, within = tl.arange(0, HEADS), tl.arange(0, DIM), tl.arange(0, PAGE_ROWS)
    queries = _operand(tl.load(q + row * q_row_stride + head[None, :] * q_head_stride + dims[:, None]), FP8)
    weight = tl.load(weights + row * weight_stride + head) * (1.0 if FP8 else 65536.0)

    for listed in range(first, tl.cdiv(length, PAGE_ROWS), tl.num_programs(1)):
        page = tl.load(table + row * table_stride + listed)
        place = listed * PAGE_ROWS + within
        live = place < tl.where((page >= 0) & (page < pages), length, 0)
        stored = cache + page.to(tl.int64) * page_stride
        keys = _operand(tl.load(stored + within[:, None] * DIM + dims[None, :], live[:, None], other=0), FP8)
        scales = tl.load((stored + SCALES_AT).to(tl.pointer_type(tl.float32)) + within, live, other=0.0)
        scores = tl.sum(tl.maximum(tl.dot(keys, queries), 0.0) * weight[None, :], 1) * scales
        tl.store(logits + row * width + place, tl.where(live, scores, -float("inf")), place < length)
