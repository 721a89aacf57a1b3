"""Times our variants beside every peer that imports, in one run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from sglrig_kernels import peers
from sglrig_kernels.isolation import Runner
from sglrig_kernels.trials import AttentionTrials, IndexerTrials
from sglrig_kernels.tune import Times
from sglrig_kernels.variants import VARIANTS
from sglrig_kernels.workloads import C4, C128_1M, C128_128K, MAX_CONTEXT, SWA, Layer, Workloads

OURS = tuple(VARIANTS)


@dataclass(frozen=True)
class Grid:
    layers: Sequence[Layer] = (C4, SWA, C128_128K, C128_1M)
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


def measure(workloads: Workloads, grid: Grid, runner: Runner | None = None) -> Iterator[Point]:
    """Yields the indexer's few points first and the slowest layer last, since the time may run out."""
    run = (runner or Runner(workloads)).run
    for most, rows in product(grid.max_contexts, grid.indexer_rows):
        indexer = IndexerTrials(rows, grid.context, most)
        times = {"triton": run("indexer", indexer.ours)}
        times |= {name: run(name, partial(indexer.peer, name)) for name in peers.INDEXER}
        yield Point(f"{grid.context} of {most} tokens", rows, None, indexer.least_bytes(workloads), times)
    for layer, heads, rows in product(grid.layers, grid.heads, grid.rows):
        trials = AttentionTrials(layer, rows, heads)
        times = {one.label: run(one.label, partial(trials.ours, one)) for one in trials.variants(workloads)}
        times |= {name: run(name, partial(trials.peer, name)) for name in peers.ATTENTION}
        yield Point(layer.name, rows, heads, trials.least_bytes(workloads), times)
