"""DeepSeek-V4-Flash's own shapes, over caches that are larger than the card's L2."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from sglrig_kernels import layout, samples

WINDOW, WINDOW_PAGE = 128, 256
MAX_CONTEXT = 1 << 20
PREFILL_ROWS = 256  # more rows than this are no decode step
DRAFT_TOKENS = "SGLRIG_KERNELS_DRAFT_TOKENS"  # the variable with the rows of one request in a decode step
CHOSEN_AMONG = 1 << 15  # the rows of a request's C4 cache
# An assumption: one request's neighbouring tokens agree on half of the rows that they choose.
CHOSEN_BY_ALL = 256


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str  # what a call shows of it; the length is in device memory
    page_size: int = 0
    length: int = 0
    width: int = 0  # as a graph for the maximum context fixes it
    window: int = WINDOW
    window_width: int = WINDOW


SWA = Layer("SWA", "swa")
DRAFT = Layer("DSpark draft", "draft", window=133, window_width=192)
C4 = Layer("C4", "c4", 64, 512, 512)
C128_8K, C128_128K, C128_1M = (
    Layer(f"C128 {name}", "c128", 2, context // 128, MAX_CONTEXT // 128)
    for name, context in (("8K", 1 << 13), ("128K", 1 << 17), ("1M", MAX_CONTEXT))
)
KINDS = {layer.page_size: layer.kind for layer in (SWA, C4, C128_1M)}


class Workloads:
    def __init__(self, device: torch.device, draft_tokens: int = 1) -> None:
        self.device, self.draft_tokens = device, draft_tokens
        on_card = device.type == "cuda"
        self.cache_bytes = 4 * torch.cuda.get_device_properties(device).L2_cache_size if on_card else 1 << 20
        self._caches: dict[int, torch.Tensor] = {}

    def attention(self, layer: Layer, rows: int, heads: int) -> samples.Keywords:
        """Returns a call on other pages of the same caches each time.

        The lists run through a request's pages as SGLang's do. That decides the time of its FlashInfer
        path, which copies each page of the window that a list touches.
        """
        extra = (self._cache(layer.page_size), [layer.length] * rows, layer.width) if layer.length else None
        window = self._cache(WINDOW_PAGE), [layer.window] * rows, layer.window_width
        keywords, tokens = samples.attention(heads, window, extra), rows_of_a_request(rows, self.draft_tokens)
        request, token = self._range(rows)[:, None] // tokens, self._range(rows)[:, None] % tokens
        newest = layer.window + self._random(WINDOW_PAGE, rows)[request] + token
        keywords["indices"][:, 0, : layer.window] = self._slots(
            WINDOW_PAGE, request, newest - self._range(layer.window)
        )
        if extra:
            places = self._chosen(request) if layer == C4 else self._range(layer.length).expand(rows, -1)
            keywords["extra_indices_in_kvcache"][:, 0, : layer.length] = self._slots(
                layer.page_size, request, places
            )
        return keywords

    def indexing(self, rows: int, context: int, max_context: int = MAX_CONTEXT) -> list[Any]:
        return samples.indexing(self._indexer_cache, [context // 4] * rows, max_context // 4)

    def _chosen(self, request: torch.Tensor) -> torch.Tensor:
        """Returns the places that the indexer might choose for each row, in no order."""
        places = self._random(CHOSEN_AMONG, len(request), C4.length)
        places[:, :CHOSEN_BY_ALL] = places[request[:, 0], :CHOSEN_BY_ALL]
        return places.gather(1, torch.rand(places.shape, device=self.device).argsort(1))

    def _slots(self, page_size: int, request: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """Gives each request pages of its own, for as long as the cache has some left."""
        pages = torch.randperm(len(self._cache(page_size)), device=self.device)
        wanted = self._range(len(request) * (int(places.max()) // page_size + 1))
        page_table = pages[wanted % len(pages)].view(len(request), -1)
        return page_table[request, places // page_size] * page_size + places % page_size

    def _random(self, below: int, *shape: int) -> torch.Tensor:
        return torch.randint(below, shape, device=self.device)

    def _range(self, count: int) -> torch.Tensor:
        return torch.arange(count, device=self.device)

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


def rows_of_a_request(rows: int, draft_tokens: int) -> int:
    """Returns how many neighbouring rows of a call are one request's. A prefill is a single chunk."""
    return rows if rows > PREFILL_ROWS else draft_tokens


def attention_bytes(layer: Layer, rows: int, heads: int, draft_tokens: int = 1) -> int:
    """Returns the least that a call must move: each live row once, each index, q, and the output."""
    entries, requests = layer.window + layer.length, -(-rows // rows_of_a_request(rows, draft_tokens))
    own = 1 + (layer.length - CHOSEN_BY_ALL) * (layer == C4)  # of each further token
    cache_rows = requests * entries + min((rows - requests) * own, requests * CHOSEN_AMONG)
    return cache_rows * layout.SLOT_BYTES + rows * (4 * entries + 4 * layout.HEAD_DIM * heads)
