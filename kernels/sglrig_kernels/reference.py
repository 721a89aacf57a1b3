"""The formulas, in plain PyTorch and in fp32."""

import torch

from sglrig_kernels.calls import Attention, Indexing, Source
from sglrig_kernels.layout import (
    DIMS_PER_SCALE,
    FP8_DIMS,
    INDEX_DIM,
    INDEX_PAGE_ROWS,
    INDEX_SCALES_AT,
    ROW_BYTES,
    SCALE_BYTES,
)


def attend(call: Attention) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = call.outputs()
    for row in range(call.rows):
        keys = torch.cat([dequantised(source.cache, live_slots(source, row)) for source in call.sources])
        if not len(keys):
            out[row], lse[row] = 0, torch.inf
            continue
        scores = call.scale * call.q[row, 0].float() @ keys.T
        lse[row] = scores.logsumexp(dim=1, keepdim=True)
        total = lse[row] if call.sink is None else torch.logaddexp(lse[row], call.sink[:, None])
        out[row, 0] = (scores - total).exp() @ keys
    return out, lse


def index(call: Indexing) -> torch.Tensor:
    logits = call.weights.new_full((len(call.q), call.width), -torch.inf)
    pages = call.cache.flatten(1)
    for row, length in enumerate(call.lengths.tolist()):
        length = max(0, min(length, call.width, call.page_table.shape[1] * INDEX_PAGE_ROWS))
        wanted = call.page_table[row, : -(-length // INDEX_PAGE_ROWS)].long()
        live = (wanted >= 0) & (wanted < len(pages))
        stored = pages[wanted[live]]
        keys = stored[:, :INDEX_SCALES_AT].reshape(-1, INDEX_DIM).view(torch.float8_e4m3fn).float()
        scales = stored[:, INDEX_SCALES_AT:].flatten().view(torch.float32)
        scores = scales * ((keys @ call.q[row, 0].float().T).relu() @ call.weights[row])
        paged = logits.new_full((len(wanted), INDEX_PAGE_ROWS), -torch.inf)
        paged[live] = scores.view(-1, INDEX_PAGE_ROWS)
        logits[row, :length] = paged.flatten()[:length]
    return logits


def live_slots(source: Source, row: int) -> torch.Tensor:
    length = source.width if source.lengths is None else max(0, int(source.lengths[row]))
    slots = source.indices[row, 0, :length].long()
    return slots[(slots >= 0) & (slots < source.slots)]


def dequantised(cache: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    """[len(slots), 512] fp32."""
    pages, size = cache.flatten(1), cache.shape[1]
    rows = pages[:, : size * ROW_BYTES].unflatten(1, (size, ROW_BYTES))[slots // size, slots % size]
    exponents = pages[:, size * ROW_BYTES :].unflatten(1, (size, SCALE_BYTES))[slots // size, slots % size]
    scales = torch.exp2(exponents[:, : FP8_DIMS // DIMS_PER_SCALE].float() - 127)
    values = rows[:, :FP8_DIMS].view(torch.float8_e4m3fn).float() * scales.repeat_interleave(
        DIMS_PER_SCALE, 1
    )
    return torch.cat([values, rows[:, FP8_DIMS:].view(torch.bfloat16).float()], dim=1)
