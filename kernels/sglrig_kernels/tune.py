"""Checks each backend against the reference on this card, and times it beside SGLang's own."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from sglrig_kernels import accuracy, indexer_logits, sparse_mla_decode, stock, timing
from sglrig_kernels.layout import INDEX_SLOT_BYTES
from sglrig_kernels.table import ROWS, STOCK, Table
from sglrig_kernels.workloads import C4, C128_1M, C128_8K, C128_128K, SWA, Layer, Workloads, attention_bytes

MARGIN = 1.03  # a smaller lead may be noise
_KINDS = {"c4": (C4,), "c128": (C128_8K, C128_128K, C128_1M), "swa": (SWA,)}
_CONTEXTS = (1 << 13, 1 << 17)
_PREFILL_ROWS = 256
_CHECKED_ROWS = 4

# Microseconds by backend, or why the backend is out.
Times = dict[str, float | str]


@dataclass(frozen=True)
class Contest:
    """One shape that a call can show. Its lengths cannot be seen, so a backend must win at each."""

    shape: str
    rows: int
    rounds: dict[str, Callable[[], Times]]


def winner(rounds: Sequence[Times]) -> str:
    def lead(backend: str) -> float:
        pairs = [(times[STOCK], times[backend]) for times in rounds]
        return min(a / b if isinstance(a, float) and isinstance(b, float) else 0 for a, b in pairs)

    best = max((backend for backend in rounds[0] if backend != STOCK), key=lead)
    return best if lead(best) >= MARGIN else STOCK


def tune(table: Table, contests: Iterator[Contest], seconds: float) -> bool:
    """False if time ran out. What was not reached stays with stock."""
    deadline = time.monotonic() + seconds
    for contest in contests:
        if time.monotonic() > deadline:
            return False
        rounds = {name: play() for name, play in contest.rounds.items()}
        chosen = table.winners.setdefault(contest.shape, {})[str(contest.rows)] = winner(
            list(rounds.values())
        )
        table.evidence[f"{contest.shape}, {contest.rows} rows"] = rounds
        table.save()
        print(f"{contest.shape:<9}{contest.rows:>5} rows: {chosen:<7}{rounds}", flush=True)
    return True


def contests(workloads: Workloads, head_counts: Sequence[int]) -> Iterator[Contest]:
    """The small sizes first, since decoding spends its time there. The CPU gets only the smallest."""
    on_card = workloads.device.type == "cuda"
    for rows in ROWS if on_card else ROWS[:1]:
        lengths = 1 if not on_card else 2 if rows > _PREFILL_ROWS else None  # a prefill at 1M moves 10 GB
        for heads in head_counts:
            for kind, layers in _KINDS.items():
                play = partial(attention_round, workloads, rows=rows, heads=heads)
                yield Contest(
                    f"{kind} {heads}", rows, {one.name: partial(play, one) for one in layers[:lengths]}
                )
        play = partial(indexer_round, workloads, rows)
        yield Contest("indexer", rows, {f"{one} tokens": partial(play, one) for one in _CONTEXTS[:lengths]})


def attention_round(workloads: Workloads, layer: Layer, rows: int, heads: int) -> Times:
    count = timing.calls_per_graph(workloads, attention_bytes(layer, rows, heads))
    inputs = [workloads.attention(layer, rows, heads) for _ in range(count)]
    sample = _awkward(inputs[0])
    checked = torch.linspace(0, rows - 1, min(rows, _CHECKED_ROWS), device=workloads.device).long()
    by_row = ("q", "indices", "topk_length", "extra_indices_in_kvcache", "extra_topk_length")
    few = sample | {name: sample[name][checked] for name in by_row if sample[name] is not None}
    wanted = sparse_mla_decode(**few, backend="reference")

    def ours(backend: str) -> float | str:
        out, lse = sparse_mla_decode(**sample, backend=backend)
        fault = accuracy.attention_fault((out[checked], lse[checked]), wanted)
        calls = [partial(sparse_mla_decode, **one, backend=backend) for one in inputs]
        return fault or timing.microseconds(calls, workloads)

    def theirs(prepare: Callable[[dict[str, Any]], dict[str, Any]]) -> float:
        attend = stock.function("attention")
        return timing.microseconds([partial(attend, **prepare(one)) for one in inputs], workloads)

    times = {name: attempt(partial(ours, name)) for name in ("cuda", "triton")}
    times[STOCK] = attempt(partial(theirs, dict))
    if isinstance(times[STOCK], str):  # SGLang pads the heads where its kernel needs that
        times[STOCK] = attempt(partial(theirs, stock.with_padded_heads))
    return times


def indexer_round(workloads: Workloads, rows: int, context: int) -> Times:
    count = timing.calls_per_graph(workloads, rows * context // 4 * INDEX_SLOT_BYTES)
    # Only a graph, and so only decoding, sizes the logits for the maximum context.
    most = {"max_context": context} if rows > _PREFILL_ROWS or workloads.device.type != "cuda" else {}
    inputs = [workloads.indexing(rows, context, **most) for _ in range(count)]

    def ours() -> float | str:
        q, cache, weights, lengths, table, *rest = inputs[0]
        lengths, last = lengths - 7, slice(-_CHECKED_ROWS, None)
        got = indexer_logits(q, cache, weights, lengths, table, *rest)[last]
        few = (q[last], cache, weights[last], lengths[last], table[last], *rest)
        fault = accuracy.logits_fault(got, indexer_logits(*few, backend="reference"))
        return fault or timing.microseconds([partial(indexer_logits, *one) for one in inputs], workloads)

    def theirs() -> float:
        index = stock.function("indexer", "torch indexer")
        return timing.microseconds([partial(index, *one) for one in inputs], workloads)

    return {"triton": attempt(ours), STOCK: attempt(theirs)}


def attempt(work: Callable[[], float | str]) -> float | str:
    try:
        return work()
    except Exception as error:  # a compiler or another's kernel can raise anything
        return f"{type(error).__name__}: {error}"[:300]


def _awkward(keywords: dict[str, Any]) -> dict[str, Any]:
    """The same shapes, with a peaked softmax in half of the heads, dead entries and uneven lengths."""
    changed = keywords | {"q": keywords["q"].clone()}
    changed["q"][:, :, ::2] *= 8
    for indices, lengths in (("indices", "topk_length"), ("extra_indices_in_kvcache", "extra_topk_length")):
        if keywords[indices] is not None:
            changed[indices], changed[lengths] = keywords[indices].clone(), keywords[lengths] - 5
            changed[indices][:, :, 3::11] = -1
    return changed
