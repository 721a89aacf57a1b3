"""Times our backends beside every peer that imports, in one run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from sglrig_kernels import indexer_logits, peers, sparse_mla_decode, stock, timing
from sglrig_kernels.layout import INDEX_SLOT_BYTES
from sglrig_kernels.tune import Times, attempt
from sglrig_kernels.workloads import (
    C4,
    C128_1M,
    C128_128K,
    MAX_CONTEXT,
    SWA,
    Layer,
    Workloads,
    attention_bytes,
)

OURS = ("cuda", "triton")
Maker = Callable[[Any], peers.Call]


@dataclass(frozen=True)
class Grid:
    layers: Sequence[Layer] = (SWA, C4, C128_128K, C128_1M)
    heads: Sequence[int] = (8, 16, 32, 64)
    rows: Sequence[int] = (1, 8, 32, 64, 256)
    indexer_rows: Sequence[int] = (1, 8, 32)
    max_contexts: Sequence[int] = (1 << 17, MAX_CONTEXT)
    context: int = 1 << 13


REHEARSAL = Grid(
    layers=(SWA, C4), heads=(8,), rows=(1, 2), indexer_rows=(1,), max_contexts=(1024, 2048), context=512
)


@dataclass(frozen=True)
class Point:
    layer: str  # for the indexer, the maximum context
    rows: int
    heads: int | None  # None: the indexer
    least_bytes: int
    times: Times


def measure(workloads: Workloads, grid: Grid) -> Iterator[Point]:
    makers: dict[str, Maker] = {name: partial(_our_attention, name) for name in OURS}
    for layer, heads, rows in product(grid.layers, grid.heads, grid.rows):
        size = attention_bytes(layer, rows, heads)
        inputs = [
            workloads.attention(layer, rows, heads) for _ in range(timing.calls_per_graph(workloads, size))
        ]
        yield Point(layer.name, rows, heads, size, _times(makers | peers.ATTENTION, inputs, workloads))

    indexers: dict[str, Maker] = {"triton": lambda words: partial(indexer_logits, *words)}
    indexers |= {name: partial(_their_indexer, role) for name, role in peers.INDEXER.items()}
    for most, rows in product(grid.max_contexts, grid.indexer_rows):
        size = rows * grid.context // 4 * (INDEX_SLOT_BYTES + 4)
        words = [
            workloads.indexing(rows, grid.context, most)
            for _ in range(timing.calls_per_graph(workloads, size))
        ]
        yield Point(f"{grid.context} of {most} tokens", rows, None, size, _times(indexers, words, workloads))


def _times(makers: dict[str, Maker], inputs: Sequence[Any], workloads: Workloads) -> Times:
    def timed(make: Maker) -> float:
        return timing.microseconds([make(one) for one in inputs], workloads)

    return {name: attempt(partial(timed, make)) for name, make in makers.items()}


def _our_attention(backend: str, keywords: Any) -> peers.Call:
    return partial(sparse_mla_decode, **keywords, backend=backend)


def _their_indexer(role: str, words: Any) -> peers.Call:
    return partial(stock.function(role), *words)
