"""Chooses, for each shape, among our variants and SGLang's own function on this card."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from sglrig_kernels import ampere
from sglrig_kernels.isolation import Outcome, Runner, attempt
from sglrig_kernels.table import ROWS, STOCK, Table
from sglrig_kernels.trials import AttentionTrials, IndexerTrials
from sglrig_kernels.variants import VARIANTS
from sglrig_kernels.workloads import (
    C4,
    C128_1M,
    C128_8K,
    C128_128K,
    DRAFT,
    MAX_CONTEXT,
    PREFILL_ROWS,
    SWA,
    Layer,
    Workloads,
)

__all__ = ["Contest", "Times", "attempt", "attention_round", "contests", "indexer_round", "tune", "winner"]

MARGIN = 1.03  # a smaller lead may be noise
_KINDS = {"c4": (C4,), "c128": (C128_8K, C128_128K, C128_1M), "swa": (SWA,)}
_CONTEXTS = (1 << 13, 1 << 17)
_REHEARSED_ROWS = 2
_INDEXER = "indexer"  # its shape, and its name in the runner

Times = dict[str, Outcome]


@dataclass(frozen=True)
class Contest:
    """One shape that a call can show. Its lengths cannot be seen, so a variant must win at each."""

    shape: str
    rows: int
    rounds: dict[str, Callable[[], Times]]


def winner(rounds: Sequence[Times], barred: Collection[str] = ()) -> str:
    def lead(name: str) -> float:
        pairs = [(times[STOCK], times[name]) for times in rounds]
        return min(a / b if isinstance(a, float) and isinstance(b, float) else 0 for a, b in pairs)

    best = max((name for name in rounds[0] if name not in barred), key=lead)
    return best if lead(best) >= MARGIN else STOCK


def fastest(rounds: Sequence[Times], barred: Collection[str] = ()) -> str:
    """Returns the winner where there is no stock to beat. Each length counts alike."""
    right = _right(rounds, barred)
    return min(right, key=lambda name: math.prod(float(times[name]) for times in rounds), default=STOCK)


def first_right(rounds: Sequence[Times], barred: Collection[str] = ()) -> str:
    """Returns the winner where times do not count: in a rehearsal, and for a backend that was asked for."""
    return next(_right(rounds, barred), STOCK)


def _right(rounds: Sequence[Times], barred: Collection[str]) -> Iterator[str]:
    timed = (name for name in rounds[0] if all(isinstance(times[name], float) for times in rounds))
    return (name for name in timed if name not in barred)


def tune(
    table: Table,
    contests: Iterator[Contest],
    seconds: float,
    lost: Collection[str] = (),
    choose: Callable[[Sequence[Times], Collection[str]], str] = winner,
) -> bool:
    """Stores each contest's winner, and returns False if time ran out. What was not reached stays with stock.

    `lost` grows as the contests run. A variant in it has faulted or hung, and gives up its earlier wins too.
    """
    deadline = time.monotonic() + seconds
    for contest in contests:
        if time.monotonic() > deadline:
            return False
        rounds = {name: play() for name, play in contest.rounds.items()}
        table.evidence[f"{contest.shape}, {contest.rows} rows"] = rounds
        table.winners.setdefault(contest.shape, {})[str(contest.rows)] = STOCK
        for shape, by_rows in table.winners.items():
            barred = lost if shape != _INDEXER else ["triton"] * (_INDEXER in lost)
            for rows in by_rows:
                by_rows[rows] = choose(list(table.evidence[f"{shape}, {rows} rows"].values()), barred)
        table.save()
        chosen = table.winners[contest.shape][str(contest.rows)]
        print(f"{contest.shape:<9}{contest.rows:>5} rows: {chosen:<19}{rounds}", flush=True)
    return True


def contests(
    workloads: Workloads, head_counts: Sequence[int], runner: Runner | None = None, only: str | None = None
) -> Iterator[Contest]:
    """Yields the small sizes first, since decoding spends its time there.

    On the CPU, one trial of two rows stands for every size. `only` is a backend that has no rival.
    """
    on_card = workloads.device.type == "cuda"
    kinds = _KINDS | ({DRAFT.kind: (DRAFT,)} if ampere.is_taken() else {})  # elsewhere it stays with stock
    rehearsed = cache(lambda play, *words: play(workloads, *words, runner=runner, only=only))

    def a_round(play: Callable[..., Times], *words: object) -> Callable[[], Times]:
        return (
            partial(play, workloads, *words, runner=runner, only=only)
            if on_card
            else partial(rehearsed, play, *words)
        )

    for size in ROWS:
        rows = size if on_card else _REHEARSED_ROWS
        lengths = 1 if not on_card else 2 if rows > PREFILL_ROWS else None  # a prefill at 1M moves 10 GB
        for heads in head_counts:
            for kind, layers in kinds.items():
                rounds = {one.name: a_round(attention_round, one, rows, heads) for one in layers[:lengths]}
                yield Contest(f"{kind} {heads}", size, rounds)
        rounds = {f"{one} tokens": a_round(indexer_round, rows, one) for one in _CONTEXTS[:lengths]}
        yield Contest(_INDEXER, size, rounds)


def attention_round(
    workloads: Workloads,
    layer: Layer,
    rows: int,
    heads: int,
    runner: Runner | None = None,
    only: str | None = None,
) -> Times:
    run, trials = (runner or Runner(workloads)).run, AttentionTrials(layer, rows, heads)
    if only:
        return {only: run(only, partial(trials.ours, VARIANTS[only]))}
    times = {one.label: run(one.label, partial(trials.ours, one)) for one in trials.variants(workloads)}
    return times if ampere.is_taken() else times | {STOCK: run(STOCK, trials.stock, essential=True)}


def indexer_round(
    workloads: Workloads, rows: int, context: int, runner: Runner | None = None, only: str | None = None
) -> Times:
    # Only a graph, and so only decoding, sizes the logits for the maximum context.
    decodes = rows <= PREFILL_ROWS and workloads.device.type == "cuda"
    run, trials = (
        (runner or Runner(workloads)).run,
        IndexerTrials(rows, context, MAX_CONTEXT if decodes else context),
    )
    times = {"triton": run(_INDEXER, trials.ours)}
    return times if only or ampere.is_taken() else times | {STOCK: run(STOCK, trials.stock, essential=True)}
