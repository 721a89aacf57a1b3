"""Models the cycles of one query row in a prefill, where neighbours read mostly the same cache rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from sglrig_kernels.cost import MEMORY, Cost
from sglrig_kernels.cost.hardware import CARDS
from sglrig_kernels.layout import HEAD_DIM, SLOT_BYTES, TILE_ROWS
from sglrig_kernels.variants import VARIANTS, Variant, find
from sglrig_kernels.workloads import C4, C128_128K, CHOSEN_AMONG, CHOSEN_BY_ALL, SWA, Layer

# Its schedule is that of a group's tile which one row reads.
_ALONE = VARIANTS["cuda/deep-pipeline"]


@dataclass(frozen=True)
class PrefillCost:
    card: str
    sm: int
    heads: int
    layer: str
    variant: str
    limit: str
    cycles: int  # of one SM for one query row, in the pipe that is the limit
    cycles_by_pipe: dict[str, int]


def cache_rows(layer: Layer, query_rows: int) -> tuple[int, int]:
    """Returns how many cache rows a group of neighbours shares, and how many a single one of them reads."""
    own = (layer.length - CHOSEN_BY_ALL) * (layer == C4)
    return layer.window + query_rows - 1 + layer.length - own, own * query_rows


def survey(costs: Sequence[Cost]) -> list[PrefillCost]:
    """Returns each CUDA variant's cost in each kind of layer, at a context of 128K."""
    ours = {(one.sm, one.heads, find("cuda", one.variant)): one for one in costs if one.backend == "cuda"}
    return [
        _cost_of(layer, variant, cost, ours[sm, heads, _ALONE])
        for layer in (SWA, C4, C128_128K)
        for (sm, heads, variant), cost in ours.items()
    ]


def markdown(costs: Sequence[PrefillCost]) -> str:
    names = ("card", "heads", "layer", "variant", *costs[0].cycles_by_pipe, "limit")
    rows = [
        (one.card, one.heads, one.layer, one.variant, *one.cycles_by_pipe.values(), one.limit)
        for one in sorted(costs, key=lambda one: (one.sm, one.heads))
    ]
    table = [f"| {' | '.join(map(str, row))} |" for row in (names, ["---"] * len(names), *rows)]
    return "\n".join(
        ["A model, and no timing: the cycles of one SM for a query row of a prefill.", "", *table]
    )


def _cost_of(layer: Layer, variant: Variant, grouped: Cost, alone: Cost) -> PrefillCost:
    shared, own = cache_rows(layer, variant.query_rows)
    shared = -(-shared // TILE_ROWS) * TILE_ROWS
    if variant.query_rows == 1:
        alone = grouped
    else:  # with fewer heads in a block, more blocks work through a row that one reads
        own *= -(-grouped.heads // variant.most_heads) // -(-grouped.heads // _ALONE.most_heads)
    cycles = {
        pipe: round((shared * each + own * alone.cycles_per_row[pipe]) / variant.query_rows)
        for pipe, each in grouped.cycles_per_row.items()
    } | {MEMORY: _memory_cycles(layer, grouped)}
    limit = max(cycles, key=cycles.__getitem__)
    return PrefillCost(
        grouped.card, grouped.sm, grouped.heads, layer.name, variant.label, limit, cycles[limit], cycles
    )


def _memory_cycles(layer: Layer, cost: Cost) -> int:
    """What neighbours share stays in L2. The indexer's other choices do as far as its cache fits there."""
    card = CARDS[cost.sm]
    missed = max(0, 1 - card.l2_megabytes * 2**20 / (CHOSEN_AMONG * SLOT_BYTES))
    rows = 1 + cache_rows(layer, 1)[1] * missed
    moved = rows * SLOT_BYTES + 4 * (layer.window + layer.length) + 4 * HEAD_DIM * cost.heads
    return round(moved * card.multiprocessors * card.gigahertz / card.gigabytes_per_second)
