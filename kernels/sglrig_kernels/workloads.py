"""DeepSeek-V4-Flash's own shapes, over caches that are larger than the card's L2."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from sglrig_kernels import layout, samples

WINDOW, WINDOW_PAGE = 128, 256
MAX_CONTEXT = 1 << 20


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str  # what a call shows of it; the length is in device memory
    page_size: int = 0
    length: int = 0
    width: int = 0  # as a graph for the maximum context fixes it


SWA = Layer("SWA", "swa")
C4 = Layer("C4", "c4", 64, 512, 512)
C128_8K, C128_128K, C128_1M = (
    Layer(f"C128 {name}", "c128", 2, context // 128, MAX_CONTEXT // 128)
    for name, context in (("8K", 1 << 13), ("128K", 1 << 17), ("1M", MAX_CONTEXT))
)
KINDS = {layer.page_size: layer.kind for layer in (SWA, C4, C128_1M)}


class Workloads:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        on_card = device.type == "cuda"
        self.cache_bytes = 4 * torch.cuda.get_device_properties(device).L2_cache_size if on_card else 1 << 20
        self._caches: dict[int, torch.Tensor] = {}

    def attention(self, layer: Layer, rows: int, heads: int) -> samples.Keywords:
        """Each call draws other rows of the same caches."""
        extra = (self._cache(layer.page_size), [layer.length] * rows, layer.width) if layer.length else None
        return samples.attention(heads, (self._cache(WINDOW_PAGE), [WINDOW] * rows, WINDOW), extra)

    def indexing(self, rows: int, context: int, max_context: int = MAX_CONTEXT) -> list[Any]:
        return samples.indexing(self._indexer_cache, [context // 4] * rows, max_context // 4)

    @cached_property
    def _indexer_cache(self) -> torch.Tensor:
        page_bytes = layout.INDEX_PAGE_ROWS * layout.INDEX_SLOT_BYTES
        return samples.indexer_cache(self.cache_bytes // page_bytes, self.device)

    def _cache(self, page_size: int) -> torch.Tensor:
        if page_size not in self._caches:
            pages = self.cache_bytes // (page_size * layout.SLOT_BYTES)
            self._caches[page_size] = samples.kv_cache(pages, page_size, self.device).view(
                torch.float8_e4m3fn
            )
        return self._caches[page_size]


def attention_bytes(layer: Layer, rows: int, heads: int) -> int:
    """The least that a call must move: each live row with its index, q, and the output."""
    return rows * ((layout.SLOT_BYTES + 4) * (WINDOW + layer.length) + 4 * layout.HEAD_DIM * heads)
