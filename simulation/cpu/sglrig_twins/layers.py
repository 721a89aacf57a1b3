"""Twins of the kernels around attention: the mixing of the residual streams, and the experts' activation."""

import torch
from torch import Tensor

from sglrig_twins.rows import normed


def split_sinkhorn(
    mixes: Tensor, scale: Tensor, base: Tensor, streams: int = 4, rounds: int = 20, eps: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns how a layer reads the streams, how it writes them, and how they mix with each other."""
    sizes = (streams, streams, streams * streams)
    read, write, mix = (
        part * factor + offset
        for part, factor, offset in zip(mixes.split(sizes, -1), scale, base.split(sizes), strict=True)
    )
    mix = mix.unflatten(-1, (streams, streams)).softmax(-1) + eps
    for axis in [-2, *[-1, -2] * (rounds - 1)]:
        mix = mix / (mix.sum(axis, keepdim=True) + eps)
    return read.sigmoid() + eps, 2 * write.sigmoid(), mix


def combine(flat: Tensor, shares: Tensor, streams: int, dtype: torch.dtype) -> Tensor:
    return torch.einsum("ts,tsd->td", shares, flat.unflatten(1, (streams, -1))).to(dtype)


def merge_streams(
    x: Tensor, weight: Tensor, scale: Tensor, base: Tensor, norm_eps: float, hc_eps: float
) -> Tensor:
    flat = x.flatten(1).float()
    shares = (normed(flat, norm_eps) @ weight.T * scale + base).sigmoid() + hc_eps
    return combine(flat, shares, x.shape[1], x.dtype)


def clamped_swiglu(both: Tensor, out: Tensor, limit: float) -> None:
    gate, up = both.float().chunk(2, dim=-1)
    out.copy_(torch.nn.functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit))
