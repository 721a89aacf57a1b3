"""A call's tensors, checked. Everything after this trusts them."""

from dataclasses import dataclass

import torch

from sglrig_kernels.layout import (
    HEAD_DIM,
    INDEX_DIM,
    INDEX_HEADS,
    INDEX_PAGE_ROWS,
    INDEX_SLOT_BYTES,
    SLOT_BYTES,
    TILE_ROWS,
)

MAX_HEADS = 128
_BYTES = (torch.uint8, torch.int8, torch.float8_e4m3fn)


class UnsupportedInput(ValueError):
    """A dtype, shape, stride or device that the kernels do not take."""


@dataclass(frozen=True)
class Source:
    cache: torch.Tensor  # [pages, page_size, 1, 584] uint8
    indices: torch.Tensor  # [rows, 1, width]
    lengths: torch.Tensor | None  # [rows]

    @property
    def page_size(self) -> int:
        return int(self.cache.shape[1])

    @property
    def slots(self) -> int:
        return int(self.cache.shape[0]) * self.page_size

    @property
    def width(self) -> int:
        return int(self.indices.shape[2])


@dataclass(frozen=True)
class Attention:
    q: torch.Tensor
    sources: tuple[Source, ...]
    sink: torch.Tensor | None
    scale: float

    @property
    def rows(self) -> int:
        return int(self.q.shape[0])

    @property
    def heads(self) -> int:
        return int(self.q.shape[2])

    @property
    def most_tiles(self) -> int:
        return sum(-(-source.width // TILE_ROWS) for source in self.sources)

    def outputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        out = self.q.new_empty(self.rows, 1, self.heads, HEAD_DIM)
        return out, self.q.new_empty(self.rows, self.heads, 1, dtype=torch.float32)


@dataclass(frozen=True)
class Indexing:
    q: torch.Tensor
    cache: torch.Tensor  # uint8
    weights: torch.Tensor
    lengths: torch.Tensor  # [rows]
    page_table: torch.Tensor
    width: int


def attention_call(
    *,
    q: torch.Tensor,
    k_cache: torch.Tensor,
    indices: torch.Tensor,
    head_dim_v: int = HEAD_DIM,
    topk_length: torch.Tensor | None = None,
    attn_sink: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    extra_k_cache: torch.Tensor | None = None,
    extra_indices_in_kvcache: torch.Tensor | None = None,
    extra_topk_length: torch.Tensor | None = None,
) -> Attention:
    _check("q", q, (torch.bfloat16,), ("rows", 1, "heads", HEAD_DIM), q)
    rows, _, heads, _ = q.shape
    if not 1 <= heads <= MAX_HEADS:
        raise UnsupportedInput(f"q has {heads} heads, and the kernels take at most {MAX_HEADS}")
    if head_dim_v != HEAD_DIM:
        raise UnsupportedInput(f"head_dim_v is {head_dim_v}, and must be {HEAD_DIM}")
    if attn_sink is not None:
        _check("attn_sink", attn_sink, (torch.float32,), (heads,), q)
    sources = [_source(("k_cache", "indices", "topk_length"), k_cache, indices, topk_length, q)]
    if (extra_k_cache is None) != (extra_indices_in_kvcache is None):
        raise UnsupportedInput("extra_k_cache and extra_indices_in_kvcache go together")
    if extra_k_cache is not None:
        names = ("extra_k_cache", "extra_indices_in_kvcache", "extra_topk_length")
        sources.append(_source(names, extra_k_cache, extra_indices_in_kvcache, extra_topk_length, q))
    if rows and (q.data_ptr() % 4 or q.stride(0) % 2 or q.stride(2) % 2):
        q = q.clone(memory_format=torch.contiguous_format)  # the kernels load two values at a time
    return Attention(q, tuple(sources), attn_sink, HEAD_DIM**-0.5 if softmax_scale is None else softmax_scale)


def indexer_call(
    q: torch.Tensor,
    cache: torch.Tensor,
    weights: torch.Tensor,
    lengths: torch.Tensor,
    page_table: torch.Tensor,
    width: int,
) -> Indexing:
    _check("q", q, (torch.float8_e4m3fn,), ("rows", 1, INDEX_HEADS, INDEX_DIM), q)
    rows = q.shape[0]
    _check_cache("the cache", cache, ("pages", INDEX_PAGE_ROWS, 1, INDEX_SLOT_BYTES), q)
    _check("weights", weights, (torch.float32,), (rows, INDEX_HEADS), q)
    if isinstance(lengths, torch.Tensor) and lengths.shape == (rows, 1):
        lengths = lengths[:, 0]
    _check("lengths", lengths, (torch.int32,), (rows,), q)
    _check("the page table", page_table, (torch.int32,), (rows, "pages"), q)
    if not 0 <= width < 2**31:
        raise UnsupportedInput(f"the width is {width}")
    return Indexing(q, cache.view(torch.uint8), weights, lengths, page_table, width)


def _source(
    names: tuple[str, str, str],
    cache: torch.Tensor,
    indices: torch.Tensor,
    lengths: torch.Tensor | None,
    q: torch.Tensor,
) -> Source:
    _check_cache(names[0], cache, ("pages", "page size", 1, SLOT_BYTES), q)
    if not cache.shape[1] or cache.shape[0] * cache.shape[1] >= 2**31:
        raise UnsupportedInput(f"{names[0]} has the shape {list(cache.shape)}, which int32 cannot index")
    _check(names[1], indices, (torch.int32,), (q.shape[0], 1, "width"), q)
    if lengths is not None:
        _check(names[2], lengths, (torch.int32,), (q.shape[0],), q)
    return Source(cache.view(torch.uint8), indices, lengths)


def _check_cache(name: str, cache: torch.Tensor, shape: tuple[int | str, ...], q: torch.Tensor) -> None:
    _check(name, cache, _BYTES, shape, q)
    pages, size, _, slot = cache.shape
    page_stride = cache.stride(0) if pages > 1 else 0
    packed = (size <= 1 or cache.stride(1) == slot) and (pages <= 1 or page_stride >= size * slot)
    if not packed or page_stride % 16 or cache.data_ptr() % 16:
        raise UnsupportedInput(
            f"{name} has the strides {list(cache.stride())}: each page must be one block of bytes, "
            "at a multiple of 16"
        )


def _check(
    name: str, tensor: object, dtypes: tuple[torch.dtype, ...], shape: tuple[int | str, ...], q: torch.Tensor
) -> None:
    """A name in `shape` stands for any size."""
    if not isinstance(tensor, torch.Tensor):
        raise UnsupportedInput(f"{name} is a {type(tensor).__name__}, and must be a tensor")
    if tensor.dtype not in dtypes:
        raise UnsupportedInput(f"{name} has the dtype {tensor.dtype}: use {' or '.join(map(str, dtypes))}")
    sizes = zip(shape, tensor.shape, strict=False)
    if tensor.dim() != len(shape) or any(isinstance(want, int) and want != got for want, got in sizes):
        raise UnsupportedInput(
            f"{name} has the shape {list(tensor.shape)}: use [{', '.join(map(str, shape))}]"
        )
    if tensor.numel() and tensor.shape[-1] > 1 and tensor.stride(-1) != 1:
        raise UnsupportedInput(f"{name} has the stride {tensor.stride(-1)} in its last dimension: use 1")
    if tensor.device != q.device:
        raise UnsupportedInput(f"{name} is on the device {tensor.device}, and q on {q.device}")
