"""What SGLang's CUDA modules do to a row on its way into a cache: norm, RoPE, FP8 and the page layout."""

from functools import cache

import torch

from sglrig_kernels import layout

ROPE_DIMS = layout.HEAD_DIM - layout.FP8_DIMS
_FP8_MAX = 448.0
_LEAST_MAGNITUDE = 1e-4  # keeps the scale of a row of zeros above zero
_EXPONENT_BIAS = 127


def normed(x: torch.Tensor, eps: float, weight: torch.Tensor | None = None) -> torch.Tensor:
    return torch.nn.functional.rms_norm(
        x.float(), x.shape[-1:], None if weight is None else weight.float(), eps
    )


def rotated(
    x: torch.Tensor, table: torch.Tensor, positions: torch.Tensor, inverse: bool = False
) -> torch.Tensor:
    """Applies RoPE to the last dims of [tokens, ..., dims]. `table` has each position's cosines and sines."""
    cos, sin = table[positions.long()].view(len(x), *[1] * (x.dim() - 2), ROPE_DIMS // 2, 2).unbind(-1)
    sin = -sin if inverse else sin
    even, odd = x[..., -ROPE_DIMS::2].float(), x[..., 1 - ROPE_DIMS :: 2].float()
    turned = torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=-1).flatten(-2)
    return torch.cat([x[..., :-ROPE_DIMS].float(), turned], dim=-1)


def for_the_indexer(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the Hadamard transform of each row in FP8, and its scale."""
    mixed = x @ _hadamard()
    scale = _least_scale(mixed)
    return _fp8(mixed / scale), scale


def store_kv(x: torch.Tensor, slots: torch.Tensor, pages: torch.Tensor, page_size: int) -> None:
    """Writes [tokens, 512] into an attention cache. A negative slot is padding."""
    x, slots = x[slots >= 0], slots[slots >= 0]
    groups = x[:, : layout.FP8_DIMS].unflatten(1, (-1, layout.DIMS_PER_SCALE))
    exponents = _least_scale(groups).log2().ceil()
    parts = _fp8(groups / exponents.exp2()).flatten(1), x[:, layout.FP8_DIMS :].bfloat16()
    rows = torch.cat([part.view(torch.uint8) for part in parts], dim=1)
    scales = (exponents.flatten(1) + _EXPONENT_BIAS).to(torch.uint8)
    _store(rows, torch.nn.functional.pad(scales, (0, 1)), slots, pages, page_size)


def store_index_keys(x: torch.Tensor, slots: torch.Tensor, pages: torch.Tensor, page_size: int) -> None:
    """Writes [tokens, 128] into the indexer's cache."""
    codes, scales = for_the_indexer(x)
    _store(codes.view(torch.uint8), scales.view(torch.uint8), slots, pages, page_size)


def _store(
    rows: torch.Tensor, scales: torch.Tensor, slots: torch.Tensor, pages: torch.Tensor, page_size: int
) -> None:
    """A page holds all its rows, and then all their scales."""
    start = 0
    for part in (rows, scales):
        end = start + page_size * part.shape[1]
        area = pages.view(torch.uint8)[:, start:end].unflatten(1, (page_size, -1))
        area[slots.long() // page_size, slots.long() % page_size] = part
        start = end


def _least_scale(x: torch.Tensor) -> torch.Tensor:
    return x.abs().amax(-1, keepdim=True).clamp(min=_LEAST_MAGNITUDE) / _FP8_MAX


def _fp8(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(-_FP8_MAX, _FP8_MAX).to(torch.float8_e4m3fn)


@cache
def _hadamard() -> torch.Tensor:
    size = range(layout.INDEX_DIM)
    signs = [[(-1.0) ** (row & column).bit_count() for column in size] for row in size]
    return torch.tensor(signs, dtype=torch.float32) / layout.INDEX_DIM**0.5
