"""Twins of sglang-kernel's steps of speculative decoding. V4's drafts are chains, and never trees."""

import torch
from torch import Tensor


def build_chain(
    _parents: Tensor,
    _selected: Tensor,
    lengths: Tensor,
    _mask: Tensor,  # V4's attention does not read it
    positions: Tensor,
    rows: Tensor,
    children: Tensor,
    siblings: Tensor,
    *_shape: int,
) -> None:
    steps = torch.arange(rows.shape[1])
    positions.copy_((lengths[:, None] + steps).flatten())
    rows.copy_(torch.arange(rows.numel()).view_as(rows))
    children.copy_(torch.where(steps < steps[-1], steps + 1, -1))
    siblings.fill_(-1)


def verify_chain(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrive_index: Tensor,
    target_predict: Tensor,
    **_links: Tensor,
) -> None:
    """Accepts each request's drafts up to the first that the model would not have written."""
    accept_token_num.copy_((candidates[:, 1:] == target_predict[:, :-1]).cumprod(1).sum(1))
    for request, accepted in enumerate(accept_token_num.tolist()):
        rows = retrive_index[request, : accepted + 1]
        accept_index[request, : len(rows)] = rows
        predicts[rows] = target_predict[request, : len(rows)].to(predicts.dtype)


def last_accepted(tokens: Tensor, counts: Tensor, out: Tensor, stride: int) -> None:
    out.copy_(tokens.flatten()[torch.arange(len(counts)) * stride + counts - 1])


def give_slots(
    requests: Tensor, req_to_token: Tensor, starts: Tensor, ends: Tensor, slots: Tensor, _width: int
) -> None:
    for request, start, own in zip(requests, starts, slots.split((ends - starts).tolist()), strict=True):
        req_to_token[request, start : start + len(own)] = own


def slots_between(
    requests: Tensor, req_to_token: Tensor, starts: Tensor, ends: Tensor, out: Tensor, _width: int
) -> None:
    slots = torch.cat([req_to_token[one, a:b] for one, a, b in zip(requests, starts, ends, strict=True)])
    out[: len(slots)] = slots


def slots_for_drafts(
    requests: Tensor,
    req_to_token: Tensor,
    lengths: Tensor,
    out: Tensor,
    width: int,
    branches: int,
    steps: int,
) -> None:
    slots_between(requests, req_to_token, lengths, lengths + branches * steps, out, width)
