"""Twins of the modules in SGLang's rope.cuh and main_norm_rope.cuh. Each takes its module's arguments."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sglrig_twins import rows


class Rope:
    def forward(self, q: Tensor, k: Tensor | None, table: Tensor, positions: Tensor, inverse: bool) -> None:
        for x in (q, k):
            if x is not None:
                x.copy_(rows.rotated(x, table, positions, inverse))


@dataclass
class Query:
    dtype: torch.dtype
    head_dim: int
    rope_dim: int
    norms: bool = True

    def forward(self, q: Tensor, out: Tensor, table: Tensor, positions: Tensor, eps: float) -> None:
        out.copy_(rows.rotated(rows.normed(q, eps) if self.norms else q, table, positions))


@dataclass
class Key:
    dtype: torch.dtype
    head_dim: int
    rope_dim: int
    page_size: int
    layout: object = None

    def forward(
        self,
        kv: Tensor,
        weight: Tensor,
        table: Tensor,
        positions: Tensor,
        slots: Tensor,
        pages: Tensor,
        eps: float,
    ) -> None:
        rows.store_kv(
            rows.rotated(rows.normed(kv, eps, weight), table, positions), slots, pages, self.page_size
        )


@dataclass
class IndexerQuery:
    dtype: torch.dtype

    def forward(
        self,
        q: Tensor,
        out: Tensor,
        weights: Tensor,
        scaled: Tensor,
        factor: float,
        table: Tensor,
        positions: Tensor,
    ) -> None:
        codes, scales = rows.for_the_indexer(rows.rotated(q, table, positions))
        out.copy_(codes)
        scaled.copy_(weights[..., None] * scales * factor)
