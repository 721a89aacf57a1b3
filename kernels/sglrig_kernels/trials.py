"""One contender at one shape: its result is checked, and then it is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch

from sglrig_kernels import accuracy, indexer_logits, peers, sparse_mla_decode, stock, timing
from sglrig_kernels.isolation import Outcome
from sglrig_kernels.layout import INDEX_SLOT_BYTES
from sglrig_kernels.samples import Keywords
from sglrig_kernels.variants import VARIANTS, Variant
from sglrig_kernels.workloads import Layer, Workloads, attention_bytes, rows_of_a_request

_CHECKED_ROWS = 4
_BY_ROW = ("q", "indices", "topk_length", "extra_indices_in_kvcache", "extra_topk_length")
# FlashInfer rounds q and the softmax to FP8. This only shows that a peer was asked the same question.
_PEER_TOLERANCE = 0.2


@dataclass(frozen=True)
class AttentionTrials:
    layer: Layer
    rows: int
    heads: int

    def least_bytes(self, workloads: Workloads) -> int:
        return attention_bytes(self.layer, self.rows, self.heads, workloads.draft_tokens)

    def inputs(self, workloads: Workloads) -> Keywords:
        return workloads.attention(self.layer, self.rows, self.heads)

    def variants(self, workloads: Workloads) -> list[Variant]:
        """Groups of query rows are tried only where that many neighbours are one request's."""
        neighbours = min(self.rows, rows_of_a_request(self.rows, workloads.draft_tokens))
        return [one for one in VARIANTS.values() if one.query_rows <= neighbours]

    def ours(self, variant: Variant, workloads: Workloads) -> Outcome:
        inputs = _inputs(self, workloads)
        attend = partial(sparse_mla_decode, backend=variant.backend, variant=variant.name)
        sample = _awkward(inputs[0])
        (out, lse), (checked, wanted) = attend(**sample), _wanted(sample)
        fault = accuracy.attention_fault((out[checked], lse[checked]), wanted)
        return fault or timing.microseconds([partial(attend, **one) for one in inputs], workloads)

    def peer(self, name: str, workloads: Workloads) -> Outcome:
        inputs = _inputs(self, workloads)
        calls = [peers.ATTENTION[name](one) for one in inputs]
        out, (checked, (wanted, _)) = calls[0]()[0], _wanted(inputs[0])
        error = (out[checked, :, : self.heads].float() - wanted.float()).norm() / wanted.float().norm()
        if not error <= _PEER_TOLERANCE:
            return f"its result differs from the reference by {float(error):.0%}"
        return timing.microseconds(calls, workloads)

    def stock(self, workloads: Workloads) -> Outcome:
        attend, inputs = stock.function("attention"), _inputs(self, workloads)
        try:
            attend(**inputs[0])
        except Exception:  # SGLang pads the heads where its kernel needs that
            inputs = list(map(stock.with_padded_heads, inputs))
        return timing.microseconds([partial(attend, **one) for one in inputs], workloads)


@dataclass(frozen=True)
class IndexerTrials:
    rows: int
    context: int
    max_context: int

    def least_bytes(self, workloads: Workloads) -> int:
        return self.rows * self.context // 4 * (INDEX_SLOT_BYTES + 4)

    def inputs(self, workloads: Workloads) -> list[Any]:
        return workloads.indexing(self.rows, self.context, self.max_context)

    def ours(self, workloads: Workloads) -> Outcome:
        return self._checked(indexer_logits, 1e-3, workloads)

    def peer(self, name: str, workloads: Workloads) -> Outcome:
        return self._checked(stock.function(peers.INDEXER[name]), _PEER_TOLERANCE, workloads)

    def stock(self, workloads: Workloads) -> Outcome:
        role = stock.indexer_role()
        return (
            self._timed(stock.function(role), workloads)
            if role
            else "SGLang calls no indexer that has a hook"
        )

    def _checked(self, index: Callable[..., torch.Tensor], tolerance: float, workloads: Workloads) -> Outcome:
        q, cache, weights, lengths, table, *rest = _inputs(self, workloads)[0]
        lengths, last = lengths - 7, slice(-_CHECKED_ROWS, None)
        got = index(q, cache, weights, lengths, table, *rest)[last]
        wanted = indexer_logits(
            q[last], cache, weights[last], lengths[last], table[last], *rest, backend="reference"
        )
        return accuracy.logits_fault(got, wanted, tolerance) or self._timed(index, workloads)

    def _timed(self, index: Callable[..., torch.Tensor], workloads: Workloads) -> float:
        return timing.microseconds([partial(index, *one) for one in _inputs(self, workloads)], workloads)


@lru_cache(maxsize=1)
def _inputs(trials: AttentionTrials | IndexerTrials, workloads: Workloads) -> list[Any]:
    """Returns the calls of one graph. The contenders at a shape follow each other, and get the same."""
    return [
        trials.inputs(workloads)
        for _ in range(timing.calls_per_graph(workloads, trials.least_bytes(workloads)))
    ]


def _wanted(keywords: Keywords) -> tuple[torch.Tensor, accuracy.Result]:
    """Returns the numbers of a few rows, and the reference's result for them."""
    q = keywords["q"]
    checked = torch.linspace(0, len(q) - 1, min(len(q), _CHECKED_ROWS), device=q.device).long()
    few = keywords | {name: keywords[name][checked] for name in _BY_ROW if keywords[name] is not None}
    return checked, sparse_mla_decode(**few, backend="reference")


def _awkward(keywords: Keywords) -> Keywords:
    """Returns the same shapes, with a peaked softmax in half of the heads, dead entries and shorter lists."""
    changed = keywords | {"q": keywords["q"].clone()}
    changed["q"][:, :, ::2] *= 8
    for indices, lengths in (("indices", "topk_length"), ("extra_indices_in_kvcache", "extra_topk_length")):
        if keywords[indices] is not None:
            changed[indices], changed[lengths] = keywords[indices].clone(), keywords[lengths] - 5
            changed[indices][:, :, 3::11] = -1
    return changed
