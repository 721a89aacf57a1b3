"""Stores weights as DeepSeek-V4's checkpoint does: the routed experts as MXFP4, and most others as FP8."""

import re

import torch
from torch import Tensor

CONFIG = {
    "expert_dtype": "fp4",
    "quantization_config": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "scale_fmt": "ue8m0",
        "weight_block_size": [128, 128],
    },
}
_AS_FP4 = re.compile(r"\.experts\.\d+\.w\d\.weight$")
_AS_FP8 = re.compile(r"(attn\.(wq_.|wkv|wo_.)|indexer\.wq_b|shared_experts\.w\d|\.[eh]_proj)\.weight$")
_FP4_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_FP8_MAX = 448


def quantise(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Returns what the checkpoint stores, and the BF16 weights that this stands for exactly."""
    stored, meant = dict(weights), dict(weights)
    for name, weight in weights.items():
        if encode := as_fp4 if _AS_FP4.search(name) else as_fp8 if _AS_FP8.search(name) else None:
            stored[name], stored[name.removesuffix("weight") + "scale"], meant[name] = encode(weight)
    return stored, meant


def as_fp8(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the codes, a scale for each block of 128 x 128, and their product."""
    blocks = weight.float().view(len(weight) // 128, 128, -1, 128)
    scales = _power_of_two(blocks.abs().amax((1, 3), keepdim=True) / _FP8_MAX)
    scales *= 2 ** torch.randint(4, scales.shape)  # so that a block with another's scale is wrong
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    meant = (codes.float() * scales).view_as(weight).bfloat16()
    return codes.view_as(weight), scales[:, 0, :, 0].to(torch.float8_e8m0fnu), meant


def as_fp4(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns two codes in each byte, the first in its low bits; a scale for each 32; and their product."""
    groups = weight.float().view(len(weight), -1, 32)
    scales = _power_of_two(groups.abs().amax(2, keepdim=True) / _FP4_MAGNITUDES[-1])
    steps = torch.bucketize((groups / scales).abs(), (_FP4_MAGNITUDES[1:] + _FP4_MAGNITUDES[:-1]) / 2)
    meant = (_FP4_MAGNITUDES[steps].copysign(groups) * scales).view_as(weight).bfloat16()
    codes = (steps + 8 * groups.signbit()).view_as(weight).to(torch.uint8)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int8)
    return packed, scales[..., 0].to(torch.float8_e8m0fnu), meant


def _power_of_two(least: Tensor) -> Tensor:
    return least.clamp(min=2.0**-24).log2().ceil().exp2()
