"""Runs in the runtime: has SGLang prepare weights of V4's sizes for Marlin, and decodes what Marlin gets.

It prints, for each matrix, how many weights differ.
"""

import json
import sys
from types import ModuleType

import torch
from sglang.srt.layers.quantization import marlin_utils_fp4 as fp4
from sglang.srt.layers.quantization import marlin_utils_fp8 as fp8

from sglrig_tiny_v4.quantisation import as_fp4, as_fp8
from sglrig_twins import marlin

HIDDEN, RANKS = 4096, 8
LINEARS = {
    "wqkv_a": (1536, HIDDEN),
    "wq_b": (64 * 512 // RANKS, 1024),
    "wo_b": (HIDDEN, 8 * 1024 // RANKS),
    "the shared expert's w2": (HIDDEN, 2048 // RANKS),
}
EXPERTS = {"w13": (2 * 2048 // RANKS, HIDDEN), "w2": (HIDDEN, 2048 // RANKS)}


def spread(outputs, inputs):
    """Returns weights whose scales differ widely, from one output and one block of inputs to the next."""
    sizes = 2.0 ** torch.randint(-14, 2, (outputs // 128, 1, inputs // 128, 1))
    return (torch.randn(outputs // 128, 128, inputs // 128, 128) * sizes).view(outputs, inputs)


def linear(outputs, inputs):
    codes, scales, meant = as_fp8(spread(outputs, inputs))
    layer = torch.nn.Module()
    vars(layer).update(weight=codes, weight_scale_inv=scales.float(), weight_block_size=[128, 128])
    vars(layer).update(
        output_size_per_partition=outputs, input_size_per_partition=inputs, orig_dtype=meant.dtype
    )
    fp8.prepare_fp8_layer_for_marlin(layer, size_k_first=False)
    return int((marlin.fp8_weights(layer.weight, layer.weight_scale) != meant).sum())


def experts():
    layer, meant = torch.nn.Module(), {}
    for name, shape in EXPERTS.items():
        codes, scales, meant[name] = as_fp4(spread(*shape))
        vars(layer).update({f"{name}_weight": codes[None], f"{name}_weight_scale_inv": scales[None]})
    fp4.prepare_moe_mxfp4_layer_for_marlin(layer)
    given = {
        name: (getattr(layer, f"{name}_weight")[0], getattr(layer, f"{name}_weight_scale")[0])
        for name in meant
    }
    return {name: int((marlin.fp4_weights(*given[name]) != meant[name]).sum()) for name in meant}


def unlike_sglangs_own_packing(bits):
    """SGLang holds its repacking kernel against this function, on a card."""
    sys.modules["sgl_kernel.scalar_type"] = types = ModuleType("scalar_type")
    types.ScalarType = object
    from sglang.srt.layers.quantization.utils import pack_rows
    from sglang.test.test_marlin_utils import get_weight_perm, marlin_weights

    codes = torch.randint(2**bits, (64, 128))
    ours = marlin.repack(pack_rows(codes, bits, 64, 128), torch.empty(0), 64, 128, bits)
    return int((ours != marlin_weights(codes, 64, 128, bits, get_weight_perm(bits))).sum())


torch.manual_seed(0)
for module in (fp4, fp8):
    module.gptq_marlin_repack, module.marlin_make_workspace = marlin.repack, lambda *_: None
found = {name: linear(*shape) for name, shape in LINEARS.items()} | experts()
found |= {f"{bits}-bit packing": unlike_sglangs_own_packing(bits) for bits in (4, 8)}
fp4.marlin_permute_scales = fp8.marlin_permute_scales = lambda s, **_: s.contiguous()
print(json.dumps({"prepared": found, "scales out of order": experts()}))
