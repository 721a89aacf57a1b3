"""Puts the twins in their places, and takes SGLang past its checks for a card."""

import functools
import inspect
import os
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from sglrig_kernels import ampere
from sglrig_kernels.stock import first_defined
from sglrig_twins import compressor, drafts, layers, marlin, norm_rope

Function = Callable[..., Any]

# Where SGLang has a fallback in PyTorch, a switch chooses it.
_SWITCHES = {
    "SGLANG_SM120_FLASHMLA_BACKEND": "torch",
    "SGLANG_SM120_TRITON_FLASHMLA": "0",
    "SGLANG_OPT_USE_TILELANG_INDEXER": "0",
    "SGLANG_OPT_USE_TILELANG_MHC_POST": "0",
    "SGLANG_OPT_USE_FUSED_HASH_TOPK": "0",
    "SGLANG_NCCL_SO_PATH": os.devnull,  # the ranks then talk through Gloo
}
# The modules in which one release or another defines what is replaced.
_MODULES = (
    *(f"kernels.ops.attention.dsv4.{name}" for name in ("norm_rope", "elementwise", "compress", "topk")),
    *(f"jit_kernel.dsv4.{name}" for name in ("elementwise", "compress", "topk", "moe", "gemm")),
    *(
        f"{package}.{name}"
        for package in ("kernels.ops.layernorm", "srt.layers")
        for name in ("mhc", "mhc_head")
    ),
    "kernels.ops.activation.silu_and_mul_clamp",
    "kernels.ops.moe.dsv4",
    "srt.configs.update_config",
    "srt.layers.attention.dsv4.indexer",
    "srt.layers.moe.topk",
    "srt.mem_cache.kv_cache_configurator",
    "srt.runtime_context",
)
_TWINS: dict[str, Function] = {
    "_jit_fused_rope_module": norm_rope.Rope,
    "_jit_main_q_norm_rope_module": norm_rope.Query,
    "_jit_main_k_norm_rope_flashmla_module": norm_rope.Key,
    "_jit_main_q_indexer_rope_hadamard_quant_module": norm_rope.IndexerQuery,
    "_jit_compress_plan_module": compressor.Planner,
    "_jit_compress_module": compressor.Pooling,
    "_jit_compress_norm_rope_module": compressor.Store,
    "hc_split_sinkhorn": layers.split_sinkhorn,
    "mhc_combine": layers.combine,
    "fused_hc_head": layers.merge_streams,
    "silu_and_mul_clamp": layers.clamped_swiglu,
    "linear_bf16_fp32": lambda x, weight: x.float() @ weight.float().T,
    "adjust_config_with_unaligned_cpu_tp": lambda config, *_: config,  # it would pad V4's one KV head
}
_OWN_FALLBACKS = {
    "topk_transform_paged": "topk_transform_pytorch_vectorized",
    "topk_transform_512": "topk_transform_512_pytorch_vectorized",
    "biased_topk_jit_kernel_impl": "biased_topk_impl",
}
_SGL_KERNEL: dict[str, Function] = {
    "build_tree_kernel_efficient_cpu": drafts.build_chain,
    "verify_tree_greedy_cpu": drafts.verify_chain,
    "fill_bonus_tokens_cpu": drafts.last_accepted,
    "assign_req_to_token_pool_cpu": drafts.give_slots,
    "assign_extend_cache_locs_cpu": drafts.slots_between,
    "assign_draft_cache_locs_contiguous_cpu": drafts.slots_for_drafts,
}


def install() -> None:
    os.environ.update(_SWITCHES | dict(os.environ))
    if ampere.is_taken():
        _claim_sm86_with_marlin()
    else:
        _claim_sm120()
    _do_without_a_driver()
    for name, twin in _TWINS.items():
        _replace(_place(name), twin)
    for name, own in _OWN_FALLBACKS.items():
        if fallback := _place(own):
            _replace(_place(name), _taking_any_keyword(pkgutil.resolve_name(fallback)))
    for name, twin in _SGL_KERNEL.items():
        _replace(f"sgl_kernel:{name}", twin)
    if place := _place("KVCacheConfigurator.configure"):
        HookRegistry.register(place.replace(":", "."), _not_as_a_cpu, HookType.AROUND)
    if first_defined(["sglang.srt.speculative.triton_ops.cache_locs:assign_extend_cache_locs_func"]):
        _speculate_without_a_cpu_branch()
    from sglang.srt.layers.moe import topk
    from sglang.srt.models import deepseek_v4

    # The CPU's branches do not know V4's scoring function.
    topk._is_cpu, topk.fused_topk_native = False, _taking_any_keyword(topk.biased_topk_impl)
    deepseek_v4.get_rope_wrapper = lambda **_: None  # only an NPU reads it, and the CPU's refuses V4


def _place(name: str) -> str | None:
    return first_defined(f"sglang.{module}:{name}" for module in _MODULES)


def _replace(place: str | None, twin: Function) -> None:
    """A release that lacks the function does not call it either."""
    if place:
        HookRegistry.register(place.replace(":", "."), functools.partial(twin), HookType.REPLACE)


def _claim_sm120() -> None:
    if place := _place("override_platform"):
        pkgutil.resolve_name(place)(is_sm120=True).install()
    else:
        from sglang.srt.layers.attention import deepseek_v4_backend

        deepseek_v4_backend._is_sm120 = True
        _replace("sglang.srt.utils.common:is_sm120_supported", lambda: True)


def _claim_sm86_with_marlin() -> None:
    """The loader, the quantisation methods and all that they do to the weights stay SGLang's."""
    from sglang.srt.layers.moe import topk
    from sglang.srt.layers.moe.fused_moe_triton import fused_marlin_moe
    from sglang.srt.layers.quantization import fp8, marlin_utils_fp4, marlin_utils_fp8
    from sglang.srt.runtime_context import override_platform

    override_platform(device_sm=86, device_capability=(8, 6)).install()
    torch.cuda.get_device_capability = lambda *_: (8, 6)
    torch.cuda.get_device_properties = lambda *_: SimpleNamespace(multi_processor_count=84)
    fp8._is_cuda, fp8._is_cpu = True, False
    select = topk.select_experts  # whose native branch cannot scale the weights, as Marlin needs
    topk.select_experts = lambda topk_config, **rest: select(
        topk_config=replace(topk_config, torch_native=False), **rest
    )
    marlin_utils_fp4.gptq_marlin_repack = marlin_utils_fp8.gptq_marlin_repack = marlin.repack
    torch.ops.sglang.apply_fp8_marlin_linear, fused_marlin_moe.fused_marlin_moe = (
        marlin.linear,
        marlin.experts,
    )


def _speculate_without_a_cpu_branch() -> None:
    from sglang.srt.speculative import eagle_utils
    from sglang.srt.speculative.triton_ops import cache_locs

    cache_locs._is_cuda = eagle_utils._is_cuda = True
    eagle_utils.sgl_build_tree_kernel_efficient = drafts.build_chain
    _replace("sgl_kernel:verify_tree_greedy", drafts.verify_chain)


def _do_without_a_driver() -> None:
    def unpinned(make: Function) -> Function:
        return functools.wraps(make)(lambda *words, pin_memory=False, **keywords: make(*words, **keywords))

    torch.tensor, torch.empty, torch.zeros = map(unpinned, (torch.tensor, torch.empty, torch.zeros))
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch.cuda.synchronize = lambda *_: None
    torch.cuda.is_current_stream_capturing = lambda: False


def _taking_any_keyword(function: Function) -> Function:
    known = inspect.signature(function).parameters
    return lambda *words, **keywords: function(
        *words, **{name: keywords[name] for name in keywords.keys() & known}
    )


def _not_as_a_cpu(configure: Function, *words: Any, **keywords: Any) -> Any:
    """SGLang keeps FP8 caches from a CPU, since its own CPU kernels cannot read V4's."""
    from sglang.srt.platforms import current_platform

    with patch.object(type(current_platform), "is_cpu", lambda _: False):
        return configure(*words, **keywords)
