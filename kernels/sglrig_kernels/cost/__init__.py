"""Models the cycles that each of an SM's pipes needs for one cache row, beside those of memory.

This is no timing. It counts the main loop of the compiled code, and knows nothing of latency, launches,
merges or the grouping of rows.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from sglrig_kernels.cost import compiling
from sglrig_kernels.cost.compiling import Compiled
from sglrig_kernels.cost.hardware import CARDS, ISSUE, cycles_of, pipe_of
from sglrig_kernels.layout import SLOT_BYTES
from sglrig_kernels.variants import VARIANTS

MEMORY = "memory"
_ROW_BYTES = SLOT_BYTES + 4  # with its index
_COLUMNS = (MEMORY, ISSUE, "alu", "fma", "xu", "lsu", "tensor")
_FIRST_WITH_FP8 = 89


@dataclass(frozen=True)
class Cost:
    backend: str
    variant: str
    sm: int
    limit: str  # memory, or the pipe that needs the most cycles
    card: str
    heads: int
    query_rows: int  # that a cache row serves
    instructions_per_row: dict[str, float]  # of a whole warp, by pipe
    cycles_per_row: dict[str, float]  # of one SM
    memory_gb_per_s: float
    instruction_limit_gb_per_s: float  # the bandwidth that the busiest pipe can keep up with
    registers: int
    spilled_bytes: int
    shared_bytes: int | None
    unknown_opcodes: list[str]  # which count as issue alone


def cost_of(backend: str, compiled: Compiled, sm: int, heads: int) -> Cost:
    card = CARDS[sm]
    # Each group of heads works through the row again, and only the first reads it from DRAM.
    share = -(-heads // compiled.heads_per_block) / compiled.tile_rows
    instructions: dict[str, float] = defaultdict(float)
    cycles: dict[str, float] = defaultdict(float)
    for opcode, count in compiled.per_tile.items():
        instructions[pipe_of(opcode) or "other"] += count * share
        cycles[pipe_of(opcode) or "other"] += count * share * cycles_of(opcode, card)
    instructions[ISSUE] = compiled.per_tile.total() * share
    cycles[ISSUE] = instructions[ISSUE] / 4
    at_one_row_a_cycle = _ROW_BYTES * card.multiprocessors * card.gigahertz
    allowed = at_one_row_a_cycle / max(cycles.values())
    cycles[MEMORY] = at_one_row_a_cycle / card.gigabytes_per_second
    return Cost(
        backend=backend,
        variant=compiled.variant,
        sm=sm,
        limit=max(_COLUMNS, key=cycles.__getitem__),
        card=card.name,
        heads=heads,
        query_rows=compiled.query_rows,
        instructions_per_row={pipe: round(instructions[pipe], 2) for pipe in (*_COLUMNS[1:], "other")},
        cycles_per_row={pipe: round(cycles[pipe], 1) for pipe in _COLUMNS},
        memory_gb_per_s=card.gigabytes_per_second,
        instruction_limit_gb_per_s=round(allowed),
        registers=compiled.function.registers,
        spilled_bytes=compiled.function.spilled_bytes,
        shared_bytes=compiled.shared_bytes,
        unknown_opcodes=sorted(opcode for opcode in compiled.per_tile if not pipe_of(opcode)),
    )


def survey(
    targets: Sequence[int], head_counts: Sequence[int]
) -> tuple[list[Cost], dict[tuple[str, int], str]]:
    """Returns each kernel's cost, and by name and target why a kernel could not be counted."""
    faults = {}

    def counted(
        sm: int, heads: int, name: str, compile_: Callable[[int, int, Path], Iterator[Compiled]]
    ) -> list[Cost]:
        try:
            with tempfile.TemporaryDirectory() as folder:
                return [
                    cost_of(name.partition("/")[0], one, sm, heads)
                    for one in compile_(sm, heads, Path(folder))
                ]
        except Exception as error:  # a compiler or another's source can raise anything
            faults[name, sm] = f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
            return []

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [
            pool.submit(counted, sm, heads, *kernel)
            for sm, heads in product(targets, head_counts)
            for kernel in _kernels(sm).items()
        ]
        return [cost for job in jobs for cost in job.result()], faults


def markdown(costs: Sequence[Cost]) -> str:
    names = (
        "card",
        "heads",
        "backend",
        "variant",
        "registers",
        "instructions",
        *_COLUMNS,
        "limit",
        "pipes allow GB/s",
    )
    lines = [
        "A model from the compiled code, and no timing. For one cache row, it gives the warp instructions,",
        "and then the cycles that one SM needs of memory and of each pipe.",
        "",
        f"| {' | '.join(names)} |",
        "|---" * len(names) + "|",
    ]
    for one in costs:
        figures = (one.registers, one.instructions_per_row[ISSUE], *one.cycles_per_row.values())
        cells = [
            f"{one.card} (sm_{one.sm})",
            str(one.heads),
            one.backend,
            one.variant,
            *(f"{n:.0f}" for n in figures),
        ]
        lines.append(f"| {' | '.join(cells)} | {one.limit} | {one.instruction_limit_gb_per_s:,} |")
    return "\n".join(lines)


def _kernels(sm: int) -> dict[str, Callable[[int, int, Path], Iterator[Compiled]]]:
    """Returns those that exist for a target. SGLang's Triton kernel needs the FP8 type."""
    ours = {label: partial(compiling.ours, variant) for label, variant in VARIANTS.items()}
    return {
        **ours,
        **({"flashinfer": compiling.flashinfer} if sm == 120 else {}),
        **({"sglang-triton": compiling.sglang_triton} if sm >= _FIRST_WITH_FP8 else {}),
    }
