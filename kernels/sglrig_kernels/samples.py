"""Made-up inputs in SGLang's layouts, for the tests, the tuner and the benchmark."""

from typing import Any

import torch

from sglrig_kernels import layout

Keywords = dict[str, Any]
NAN_BYTE = 0xFF  # NaN as FP8, as half of a bf16 or an fp32, and as an exponent


def kv_cache(pages: int, page_size: int, device: torch.device | str) -> torch.Tensor:
    """Random rows of about unit size, in a strided view like SGLang's. All padding is NaN."""
    stride = -(-page_size * layout.SLOT_BYTES // layout.ROW_BYTES) * layout.ROW_BYTES
    memory = torch.full((pages, stride), NAN_BYTE, dtype=torch.uint8, device=device)
    cache = memory[:, : page_size * layout.SLOT_BYTES].unflatten(1, (page_size, 1, layout.SLOT_BYTES))
    rows, scales = kv_parts(cache)
    step = max(1, 2**15 // page_size)  # pages at a time, to bound the fp32 temporaries
    for part in rows.split(step):
        values = torch.randn(*part.shape[:2], layout.HEAD_DIM, device=device)
        codes = (values[..., : layout.FP8_DIMS] * 64).clamp(-448, 448).to(torch.float8_e4m3fn)
        part[..., : layout.FP8_DIMS] = codes.view(torch.uint8)
        part[..., layout.FP8_DIMS :] = (values[..., layout.FP8_DIMS :] / 4).bfloat16().view(torch.uint8)
    scales[..., :-1].random_(118, 121)
    return cache


def kv_parts(cache: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Views of the rows [pages, page size, 576] and of the scales [pages, page size, 8]."""
    pages, size = cache.flatten(1), cache.shape[1]
    rows, scales = pages.split([size * layout.ROW_BYTES, size * layout.SCALE_BYTES], dim=1)
    return rows.unflatten(1, (size, -1)), scales.unflatten(1, (size, -1))


def index_lists(cache: torch.Tensor, lengths: list[int], width: int) -> tuple[torch.Tensor, torch.Tensor]:
    counts = torch.tensor(lengths, dtype=torch.int32, device=cache.device)
    slots = torch.randint(cache.shape[0] * cache.shape[1], (len(lengths), 1, width), device=cache.device)
    return slots.masked_fill(
        torch.arange(width, device=cache.device) >= counts[:, None, None], -1
    ).int(), counts


def attention(
    heads: int,
    window: tuple[torch.Tensor, list[int], int],
    extra: tuple[torch.Tensor, list[int], int] | None = None,
) -> Keywords:
    """SGLang's ten keywords. Each source is a cache, the rows' lengths, and the lists' width."""
    device = window[0].device
    indices, lengths = index_lists(*window)
    extra_indices, extra_lengths = index_lists(*extra) if extra else (None, None)
    return {
        "q": torch.randn(len(lengths), 1, heads, layout.HEAD_DIM, device=device).bfloat16(),
        "k_cache": window[0],
        "indices": indices,
        "topk_length": lengths,
        "attn_sink": torch.randn(heads, device=device),
        "extra_k_cache": extra[0] if extra else None,
        "extra_indices_in_kvcache": extra_indices,
        "extra_topk_length": extra_lengths,
        "head_dim_v": layout.HEAD_DIM,
        "softmax_scale": layout.HEAD_DIM**-0.5,
    }


def indexer_cache(pages: int, device: torch.device | str) -> torch.Tensor:
    cache = torch.empty(
        pages, layout.INDEX_PAGE_ROWS * layout.INDEX_SLOT_BYTES, dtype=torch.uint8, device=device
    )
    for part in cache.split(2048):
        keys = torch.randn(len(part), layout.INDEX_SCALES_AT, device=device)
        part[:, : layout.INDEX_SCALES_AT] = keys.to(torch.float8_e4m3fn).view(torch.uint8)
        scales = torch.rand(len(part), layout.INDEX_PAGE_ROWS, device=device) + 0.5
        part[:, layout.INDEX_SCALES_AT :] = scales.view(torch.uint8)
    return cache.view(pages, layout.INDEX_PAGE_ROWS, 1, layout.INDEX_SLOT_BYTES)


def indexing(cache: torch.Tensor, lengths: list[int], width: int) -> list[Any]:
    """SGLang's eight arguments."""
    rows, device = len(lengths), cache.device
    return [
        torch.randn(rows, 1, layout.INDEX_HEADS, layout.INDEX_DIM, device=device).to(torch.float8_e4m3fn),
        cache,
        torch.randn(rows, layout.INDEX_HEADS, device=device),
        torch.tensor(lengths, dtype=torch.int32, device=device),
        torch.randint(len(cache), (rows, width // layout.INDEX_PAGE_ROWS), dtype=torch.int32, device=device),
        None,
        width,
        False,
    ]
