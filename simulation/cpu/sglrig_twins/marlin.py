"""Twins of Marlin's kernels. They read the packed words and scales bit by bit, as a warp does.

A tile has 16 inputs and 64 outputs. For each 16 outputs, a lane holds eight weights: those of the inputs
2 x (lane % 4) + (0, 1, 8, 9), for the outputs lane // 4 and lane // 4 + 8.
"""

from typing import Any

import torch
from torch import Tensor

from sglrig_twins.layers import clamped_swiglu

_FP8_GROUP, _FP4_GROUP = 128, 32
# Which of a lane's eight weights each field of its words holds, from the lowest bits up.
_FIELDS = {4: (0, 2, 4, 6, 1, 3, 5, 7), 8: (0, 2, 1, 3, 4, 6, 5, 7)}


def repack(b_q_weight: Tensor, perm: Tensor, size_k: int, size_n: int, num_bits: int) -> Tensor:
    """Takes words that hold consecutive inputs, [inputs in words, outputs], and returns Marlin's tiles."""
    assert not perm.numel(), "V4's inputs are never reordered"
    shifts = torch.arange(0, 32, num_bits)
    codes = (b_q_weight.long()[:, None] >> shifts[:, None]) & (2**num_bits - 1)
    # Inputs: tile, upper eight, lane % 4, odd. Outputs: tile, sixteen, upper eight, lane // 4.
    tiles = codes.view(size_k // 16, 2, 4, 2, size_n // 64, 4, 2, 8).permute(0, 4, 7, 2, 5, 6, 1, 3)
    fields = tiles.reshape(-1, 8)[:, list(_FIELDS[num_bits])].reshape(size_k // 16, -1, len(shifts))
    return (fields << shifts).sum(-1).int()


def fp8_weights(words: Tensor, scales: Tensor) -> Tensor:
    """Returns [outputs, inputs]. The scales must carry the 2^120 by which the codes come out too small."""
    held = words.view(len(words), -1, 8, 4, 4, 2)
    small = torch.stack([_as_floats(held << shift, 0x7F00, 4) for shift in (8, 0)], -2)
    return _scaled(small, scales.view(len(scales), -1, 8, 4, 2), _FP8_GROUP)


def fp4_weights(words: Tensor, scales: Tensor) -> Tensor:
    """Returns [outputs, inputs]. A scale's byte is its exponent."""
    held = words.view(len(words), -1, 8, 4, 4)
    small = torch.stack([_as_floats(held << shift, 0x7000, 6) for shift in (12, 8, 4, 0)], -2)
    exponents = scales.view(torch.uint8).view(len(scales), -1, 8, 2, 2, 2).transpose(-1, -2).flatten(3, 4)
    factors = (exponents.short() << 7).view(torch.bfloat16)
    return _scaled(small.unflatten(-2, (2, 2)).float() * 2.0**126, factors, _FP4_GROUP)


def linear(input: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None, **_sizes: Any) -> Tensor:
    assert bias is None, "V4's linear layers have none"
    return (input.float() @ fp8_weights(weight, weight_scale).float().T).to(input.dtype)


def experts(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    w1_scale: Tensor,
    w2_scale: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    clamp_limit: float,
    routed_scaling_factor: float,
    **_options: Any,
) -> Tensor:
    total = torch.zeros_like(hidden_states, dtype=torch.float32)
    for expert in range(len(w1)):
        both = hidden_states.float() @ fp4_weights(w1[expert], w1_scale[expert]).float().T
        active = hidden_states.new_empty(len(both), both.shape[1] // 2)
        clamped_swiglu(both.bfloat16(), active, clamp_limit)
        share = (topk_weights * (topk_ids == expert)).sum(1, keepdim=True)
        total += share * (active.float() @ fp4_weights(w2[expert], w2_scale[expert]).float().T)
    # The routing weights hold this factor. Off a card, SGLang then applies it a second time.
    return (total / routed_scaling_factor).to(hidden_states.dtype)


def _as_floats(words: Tensor, magnitude: int, shift: int) -> Tensor:
    """Turns the top code in each half of a word into a bf16, by moving its exponent to the lowest places."""
    halves = words.contiguous().view(torch.int16).unflatten(-1, (-1, 2))
    return (halves & -0x8000 | (halves & magnitude) >> shift).view(torch.bfloat16)


def _scaled(values: Tensor, scales: Tensor, group: int) -> Tensor:
    """Takes each lane's weights, and the scales [groups, tiles, lane // 4, sixteen, upper eight]."""
    assert len(scales) > 1, "with one group, Marlin reads the scales in another order"
    factors = scales.repeat_interleave(group // 16, 0)[:, :, :, None, :, :, None, None]
    weights = (values.float() * factors.float()).bfloat16()
    return weights.permute(1, 4, 5, 2, 0, 6, 3, 7).reshape(-1, len(values) * 16)
