"""Others' kernels for the same calls. Each maker returns a call that is ready to be timed, or raises."""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

import torch

from sglrig_kernels import stock
from sglrig_kernels.samples import Keywords

Call = Callable[[], Any]


def sglang_triton(keywords: Keywords) -> Call:
    names = ["q", "k_cache", "indices", "topk_length", "attn_sink", "head_dim_v", "softmax_scale"]
    names += ["extra_k_cache", "extra_indices_in_kvcache", "extra_topk_length"]
    return partial(sglang_triton_module().flash_mla_sparse_decode_triton, *(keywords[name] for name in names))


def flashinfer(keywords: Keywords) -> Call:
    """Through SGLang, whose page conversion is part of the cost."""
    if not keywords["q"].is_cuda or torch.cuda.get_device_capability()[0] != 12:
        raise ImportError("FlashInfer's sparse MLA runs on sm_120 only")
    attend = stock.function("attention")
    if getattr(attend, "__globals__", {}).get("_sm120_default_backend") != "flashinfer":
        raise ImportError("SGLang's sm_120 backend is not FlashInfer")
    return partial(attend, **keywords)


def flash_mla(keywords: Keywords) -> Call:
    """It takes 64 or 128 heads. SGLang pads outside the call, and so does this."""
    import flash_mla

    # In SGLang's build, the kernels for V4's cache are the legacy ones.
    legacy = {"use_legacy": True} if hasattr(flash_mla, "has_legacy") else {}
    fixed = {"block_table": None, "cache_seqlens": None, "is_fp8_kvcache": True, **legacy}
    schedule = flash_mla.get_mla_metadata()[0]  # filled by the first call, as SGLang's first layer does
    padded = stock.with_padded_heads(keywords)
    return partial(flash_mla.flash_mla_with_kvcache, **padded, **fixed, tile_scheduler_metadata=schedule)


ATTENTION = {"SGLang Triton": sglang_triton, "FlashInfer": flashinfer, "FlashMLA": flash_mla}
INDEXER = {"SGLang torch": "torch indexer", "TileLang": "indexer"}  # the roles in stock.py


@cache
def sglang_triton_module() -> ModuleType:
    """Loads its file alone, which needs only torch and triton. Importing SGLang needs much more."""
    module = (stock.place_of("triton attention") or "").partition(":")[0]
    spec = spec_from_file_location("sglang_triton_peer", stock.source_file(module)) if module else None
    if spec is None or spec.loader is None:
        raise ImportError("SGLang is not on the import path")
    loaded = module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded
