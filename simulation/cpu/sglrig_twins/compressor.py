"""Twins of the compressor's modules: c_plan.cuh, c4_v2.cuh, c128_v2.cuh and fused_norm_rope_v2.cuh.

Each `ratio` tokens are pooled into one row. Tokens that a later step will pool wait in a ring of states,
which is read in blocks of `ratio`. At the ratio 4, a row also takes in the block before its own.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sglrig_kernels.layout import INDEX_DIM
from sglrig_twins import rows

_OVERLAPPING = 4
_HALF_WORD = 16  # a prefill's plan has a token's place in the batch below this bit, and a count above it
_PLACE = (1 << _HALF_WORD) - 1


def _window(ratio: int) -> int:
    return 2 * ratio if ratio == _OVERLAPPING else ratio


@dataclass
class _Ring:
    req_to_token: Tensor
    full_to_window: Tensor
    ratio: int
    page_size: int
    size: int
    by_request: bool | None = None  # for the ratio 4. A release that does not say keeps both rings by page

    def slot(self, request: int, position: int) -> int:
        if self.by_request or (self.by_request is not None and self.ratio != _OVERLAPPING):
            return request * self.size + position % self.size
        in_window = int(self.full_to_window[self.req_to_token[request, position]])
        return in_window // self.page_size * self.size + in_window % self.size

    def blocks(self, request: int, position: int) -> list[int]:
        """Returns the block before that token's, and its own."""
        return [self.slot(request, max(one, 0)) // self.ratio for one in (position - self.ratio, position)]

    def keeps(self, position: int, length: int) -> bool:
        """Whether a token is needed again: by the next step, or after a rejected draft or a prefix hit."""
        overlap, spare = _window(self.ratio) - self.ratio, self.size - _window(self.ratio)
        unpooled = position >= length - length % self.ratio - overlap
        may_roll_back = spare > 0 and position >= length - spare - 2
        ends_a_page = not self.by_request and position % self.page_size >= self.page_size - overlap
        return unpooled or may_roll_back or ends_a_page


class Planner:
    def plan_decode(
        self, requests: Tensor, req_to_token: Tensor, full_to_window: Tensor, lengths: Tensor, *shape: int
    ) -> Tensor:
        ring = _Ring(req_to_token, full_to_window, *shape)  # type: ignore[arg-type]
        steps = [
            [length, ring.slot(request, length - 1), *ring.blocks(request, length - 1)]
            for request, length in zip(requests.tolist(), lengths.tolist(), strict=True)
        ]
        return _packed(steps, 4)

    def plan_prefill(
        self,
        requests: Tensor,
        req_to_token: Tensor,
        full_to_window: Tensor,
        lengths: Tensor,
        new_tokens: Tensor,
        _pinned: Tensor,
        _total: int,
        *shape: int,
    ) -> tuple[Tensor, Tensor]:
        """Returns the rows to pool, and the states to keep. The last argument is for graphs."""
        ring = _Ring(req_to_token, full_to_window, *shape[:-1])  # type: ignore[arg-type]
        tokens = [
            (request, length, length - count + nth, nth)
            for request, length, count in zip(
                requests.tolist(), lengths.tolist(), new_tokens.tolist(), strict=True
            )
            for nth in range(count)
        ]
        pooled, kept = [], []
        for place, (request, length, position, nth) in enumerate(tokens):
            if (position + 1) % ring.ratio == 0:
                waiting = max(0, _window(ring.ratio) - nth - 1)
                blocks = ring.blocks(request, position) if waiting else [0, 0]
                pooled.append([position + 1, waiting << _HALF_WORD | place, *blocks])
            if ring.keeps(position, length):
                kept.append([place, ring.slot(request, position)])
        return _packed(pooled, 4), _packed(kept, 2)


class Pooling:
    """A token's state is its values and then its scores."""

    def __init__(self, width: int, *types_and_ratio: int) -> None:
        self.width, self.ratio = width, types_and_ratio[-1]

    def decode(self, ring: Tensor, states: Tensor, out: Tensor, bias: Tensor, plan: Tensor) -> None:
        for row, (length, slot, *blocks) in enumerate(_unpacked(plan).tolist()):
            ring.flatten(0, 1)[slot] = states[row]
            if length % self.ratio == 0:
                out[row] = self._pooled(self._waiting(ring, blocks), bias, length)

    def prefill(
        self, ring: Tensor, states: Tensor, out: Tensor, bias: Tensor, plan: Tensor, kept: Tensor
    ) -> None:
        for row, (length, word, *blocks) in enumerate(_unpacked(plan).tolist()):
            waiting, end = word >> _HALF_WORD, (word & _PLACE) + 1
            new = states[end - _window(self.ratio) + waiting : end]
            out[row] = self._pooled(torch.cat([self._waiting(ring, blocks)[:waiting], new]), bias, length)
        for place, slot in _unpacked(kept).tolist():
            ring.flatten(0, 1)[slot] = states[place]

    def _waiting(self, ring: Tensor, blocks: list[int]) -> Tensor:
        return ring[blocks].flatten(0, 1)[-_window(self.ratio) :]

    def _pooled(self, window: Tensor, bias: Tensor, length: int) -> Tensor:
        values, scores = window.float().chunk(2, dim=1)
        if self.ratio == _OVERLAPPING:  # the earlier block gives its first half, and the later its second
            values, scores = (
                torch.cat([one[: self.ratio, : self.width], one[self.ratio :, self.width :]])
                for one in (values, scores)
            )
        return (values[-length:] * (scores + bias)[-length:].softmax(0)).sum(0)


class Store:
    def __init__(self, _dtype: torch.dtype, width: int, _rope_dim: int, page_size: int, *_: object) -> None:
        self.page_size = page_size
        self.store = rows.store_index_keys if width == INDEX_DIM else rows.store_kv

    def forward(
        self,
        pooled: Tensor,
        plan: Tensor,
        weight: Tensor,
        eps: float,
        table: Tensor,
        slots: Tensor,
        pages: Tensor,
        decodes: bool,
        ratio: int,
    ) -> None:
        lengths, words = _unpacked(plan)[:, :2].unbind(1)
        slots, whole = slots[: len(plan)] if decodes else slots[words & _PLACE], lengths % ratio == 0
        if whole.any():
            turned = rows.rotated(rows.normed(pooled[whole], eps, weight), table, lengths[whole] - ratio)
            self.store(turned, slots[whole], pages, self.page_size)


def _packed(entries: list[list[int]], width: int) -> Tensor:
    return torch.tensor(entries, dtype=torch.int32).flatten().view(torch.uint8).view(len(entries), 4 * width)


def _unpacked(plan: Tensor) -> Tensor:
    return plan.view(torch.int32) if len(plan) else torch.empty(0, plan.shape[1] // 4, dtype=torch.int32)
