"""The route by which SGLang serves DeepSeek-V4 on Ampere and Ada, where it has no kernels for it.

Attention and the indexer take SGLang's branch for sm_120, in which our hooks stand. The weights go through
Marlin. All else in the process sees the real card.
"""

import importlib
import os
from collections.abc import Iterator
from typing import Any

import torch

from sglrig_kernels import layout

SWITCH = "SGLRIG_KERNELS_AMPERE"  # 1 takes the route on any card
_ARCHITECTURE = "DeepseekV4ForCausalLM"
# Each keeps out a kernel that these cards cannot run.
SWITCHES = {
    "SGLANG_OPT_FP8_WO_A_GEMM": "0",
    "SGLANG_OPT_USE_TOPK_V2": "0",
    "SGLANG_OPT_USE_TILELANG_MHC_PRE": "0",
    "SGLANG_OPT_DEEPGEMM_HC_PRENORM": "0",
    "SGLANG_FP8_PAGED_MQA_LOGITS_TORCH": "1",
    "SGLANG_OPT_FLASHMLA_SPARSE_PREFILL": "0",
    "SGLANG_ENABLE_JIT_DEEPGEMM": "0",
    "SGLANG_FORCE_FP8_MARLIN": "1",  # SGLang's own choice below sm_89
}
DEFAULTS = {"SGLANG_OPT_USE_TILELANG_INDEXER": "1"}  # either indexer is hooked
# These ask for the architecture only to choose FlashMLA or DeepGEMM, or to refuse Marlin.
_GATES = ("attention.deepseek_v4_backend", "attention.dsv4.indexer", "quantization.mxfp4_marlin_moe")
_SHAPES = {
    "model_type": "deepseek_v4",
    "head_dim": layout.HEAD_DIM,
    "qk_rope_head_dim": layout.HEAD_DIM - layout.FP8_DIMS,
    "index_n_heads": layout.INDEX_HEADS,
    "index_head_dim": layout.INDEX_DIM,
}
_RATIOS = {0, 4, 128}
_FLAGS = {
    "dsv4_attn_backend": ("auto", "flashmla"),
    "dsv4_prefill_backend": ("auto", "flashmla_sparse"),
    "enable_deepseek_v4_fp4_indexer": (False,),
    "moe_a2a_backend": ("none",),
}


def is_taken() -> bool:
    if os.environ.get(SWITCH) == "1":
        return True
    return bool(torch.cuda.is_available() and torch.cuda.get_device_capability()[0] == 8)


def register_settings() -> None:
    """Has SGLang ask us for the settings when it resolves the flags of a V4. No other model is touched."""
    importlib.import_module("sglang.srt.arg_groups.overrides")  # its own come first, and the last one wins
    from sglang.srt.arg_groups.model_override_base import register_model_override

    register_model_override(_ARCHITECTURE)(_settings)


def lift_gates() -> None:
    from sglang.srt.runtime_context import get_platform

    seen = _AsSm120(get_platform())
    for name in _GATES:
        module = vars(importlib.import_module(f"sglang.srt.layers.{name}"))
        if module.get("get_platform") is not get_platform:
            raise RuntimeError(f"{module['__name__']} does not ask get_platform() for the card")
        module["get_platform"] = lambda: seen


class _AsSm120:
    """The platform, as the modules with a gate see it."""

    is_sm120, is_sm90, is_sm100 = True, False, False

    def __init__(self, platform: Any) -> None:
        self._platform = platform

    def __getattr__(self, name: str) -> Any:
        return getattr(self._platform, name)


def _settings(server_args: Any, _hf_config: Any) -> dict[str, str]:
    from sglang.srt.arg_groups.model_override_base import model_config_of, resolving_view

    flags, config = resolving_view(server_args), model_config_of(server_args)
    if misfits := list(_misfits(flags, config)):
        raise ValueError(f"sglrig cannot serve this DeepSeek-V4 on Ampere: {'; '.join(misfits)}")
    os.environ.update(DEFAULTS | dict(os.environ) | SWITCHES)  # the ranks inherit them
    return {"moe_runner_backend": "marlin"} if config.is_fp4_experts else {}


def _misfits(flags: Any, config: Any) -> Iterator[str]:
    """Names what has no kernel on the route, since there is no stock to hand it to."""
    shape = config.hf_text_config
    for name, served in _SHAPES.items():
        if getattr(shape, name) != served:
            yield f"its {name} is {getattr(shape, name)}, and the kernels take {served}"
    if others := set(shape.compress_ratios) - _RATIOS:
        yield f"its compress_ratios have {min(others)}, and the kernels take {sorted(_RATIOS)}"
    if config.dtype != torch.bfloat16:
        yield f"its dtype is {config.dtype}, and the kernels take bfloat16"
    if config.nvfp4_moe_meta is not None:
        yield "its experts are NVFP4: use the original checkpoint"
    elif config.quantization and not config.is_fp4_experts:
        yield "its experts are quantised, and not as MXFP4: use the original checkpoint"
    experts = {"moe_runner_backend": ("marlin", "auto")} if config.is_fp4_experts else {}
    for name, values in (_FLAGS | experts).items():
        if (asked := getattr(flags, name, values[0])) not in values:
            yield f"--{name.replace('_', '-')} is {asked}, and must be {values[0]}"
    if (kv_layout := os.environ.get("SGLANG_DSV4_KV_LAYOUT", "v4")).lower() not in ("v4", "auto"):
        yield f"SGLANG_DSV4_KV_LAYOUT is {kv_layout}, and must be v4"
