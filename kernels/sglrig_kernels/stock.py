"""SGLang's own functions at the places where the plugin hooks in."""

import os
import pkgutil
from collections.abc import Callable, Iterable
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

PADDED_HEADS = 64
# A role's function, where each release keeps it. The first that exists is taken.
PLACES = {
    "attention": (
        "sglang.kernels.ops.attention.flash_mla_sm120:flash_mla_with_kvcache_sm120",
        "sglang.srt.layers.attention.flash_mla_sm120:flash_mla_with_kvcache_sm120",
    ),
    "indexer": ("sglang.kernels.ops.attention.dsa.tilelang_kernel:tilelang_fp8_paged_mqa_logits",),
    "torch indexer": ("sglang.srt.layers.attention.dsv4.indexer:fp8_paged_mqa_logits_torch_sm120",),
    "heads": ("sglang.srt.models.deepseek_v4:MqaAttentionBase._kernel_num_heads",),
    "triton attention": (
        "sglang.kernels.ops.attention.flash_mla_sm120_triton:flash_mla_sparse_decode_triton",
        "sglang.srt.layers.attention.flash_mla_sm120_triton:flash_mla_sparse_decode_triton",
    ),
}
# The switch of each, in SGLang's order. On sm_120 it turns on those that are unset.
INDEXERS = {
    "indexer": "SGLANG_OPT_USE_TILELANG_INDEXER",
    "torch indexer": "SGLANG_FP8_PAGED_MQA_LOGITS_TORCH",
}
_TRUE = ("1", "true", "yes", "y")


def source_file(module: str) -> Path | None:
    """Found without an import, so that a module that cannot be imported is not taken for absent."""
    spec = find_spec("sglang")
    if spec is None or not spec.submodule_search_locations:
        return None
    path = Path(spec.submodule_search_locations[0], *module.split(".")[1:]).with_suffix(".py")
    return path if path.exists() else None


def place_of(role: str) -> str | None:
    return first_defined(PLACES[role])


def first_defined(places: Iterable[str]) -> str | None:
    """Returns the first `module:function` that this SGLang has."""
    for place in places:
        module, name = place.split(":")
        path = source_file(module)
        if path and f"def {name.rpartition('.')[2]}(" in path.read_text("utf-8"):
            return place
    return None


def function(*roles: str) -> Callable[..., Any]:
    """Of the first role that this SGLang has."""
    place = next(filter(None, map(place_of, roles)), None)
    if place is None:
        raise ImportError(f"no installed SGLang has the {roles[0]} function")
    found: Callable[..., Any] = pkgutil.resolve_name(place)
    return found


def indexer_role() -> str | None:
    """Returns the indexer that SGLang calls on sm_120, or None for DeepGEMM's, which has no hook."""
    switched_on = (role for role, name in INDEXERS.items() if os.environ.get(name, "1").lower() in _TRUE)
    return next(filter(place_of, switched_on), None)


def padded(attend: Callable[..., Any], keywords: dict[str, Any]) -> tuple[torch.Tensor, None]:
    """Calls an attention that takes only SGLang's padded head count."""
    return attend(**with_padded_heads(keywords))[0][:, :, : keywords["q"].shape[2]], None


def with_padded_heads(keywords: dict[str, Any]) -> dict[str, Any]:
    missing, sink = max(0, PADDED_HEADS - keywords["q"].shape[2]), keywords.get("attn_sink")
    return keywords | {
        "q": torch.nn.functional.pad(keywords["q"], (0, 0, 0, missing)),
        "attn_sink": sink if sink is None else torch.nn.functional.pad(sink, (0, missing)),
    }


def installed(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None
