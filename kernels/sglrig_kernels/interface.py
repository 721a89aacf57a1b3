"""The two functions, with SGLang's own arguments."""

import os

import torch

from sglrig_kernels import reference, variants
from sglrig_kernels.calls import Attention, Indexing, UnsupportedInput, attention_call, indexer_call
from sglrig_kernels.layout import HEAD_DIM
from sglrig_kernels.splits import MAX_SPLITS

ATTENTION_BACKENDS = ("cuda", "triton", "reference")
INDEXER_BACKENDS = ("triton", "reference")


def sparse_mla_decode(
    *,
    q: torch.Tensor,
    k_cache: torch.Tensor,
    indices: torch.Tensor,
    head_dim_v: int = HEAD_DIM,
    topk_length: torch.Tensor | None = None,
    attn_sink: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    extra_k_cache: torch.Tensor | None = None,
    extra_indices_in_kvcache: torch.Tensor | None = None,
    extra_topk_length: torch.Tensor | None = None,
    backend: str = "cuda",
    splits: int | None = None,
    variant: str = variants.DEFAULT,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Attention over the live entries of one or two index lists.

    q            [T, 1, H, 512] bf16
    k_cache      [pages, page size, 1, 584] bytes, laid out as layout.py says; likewise extra_k_cache
    indices      [T, 1, width] int32 slots; one that is negative or past the cache is dead
    topk_length  [T] int32; entries at or past it are dead
    attn_sink    [H] fp32, in natural-log units
    splits       fixes how each row's work is divided, so that its result does not depend on the batch
    variant      one of the backend's schedules in variants.py; all compute the same

    Returns out [T, 1, H, 512] bf16, and lse [T, H, 1] fp32: base e, without the sink, +inf for an empty row.
    """
    if splits is not None and not 1 <= splits <= MAX_SPLITS:
        raise ValueError(f"splits is {splits}: use 1 to {MAX_SPLITS}")
    call = attention_call(
        q=q,
        k_cache=k_cache,
        indices=indices,
        head_dim_v=head_dim_v,
        topk_length=topk_length,
        attn_sink=attn_sink,
        softmax_scale=softmax_scale,
        extra_k_cache=extra_k_cache,
        extra_indices_in_kvcache=extra_indices_in_kvcache,
        extra_topk_length=extra_topk_length,
    )
    return attend(call, backend, splits, variant)


def indexer_logits(
    q: torch.Tensor,
    cache: torch.Tensor,
    weights: torch.Tensor,
    lengths: torch.Tensor,
    page_table: torch.Tensor,
    schedule: object,
    width: int,
    clean_logits: bool = False,
    *,
    backend: str = "triton",
) -> torch.Tensor:
    """Scores each compressed row for the top-k choice.

    q           [T, 1, 64, 128] e4m3
    cache       [pages, 64, 1, 132] bytes
    weights     [T, 64] fp32
    lengths     [T] or [T, 1] int32
    page_table  [T, pages of a row] int32; a page outside the cache scores -inf
    schedule    DeepGEMM's, and ignored

    Returns [T, width] fp32. Past a row's length it is unwritten, or -inf with `clean_logits`.
    """
    return index(indexer_call(q, cache, weights, lengths, page_table, width), backend, clean_logits)


def attend(
    call: Attention, backend: str, splits: int | None = None, variant: str = variants.DEFAULT
) -> tuple[torch.Tensor, torch.Tensor]:
    _check_backend(backend, ATTENTION_BACKENDS, call.q.device)
    if not call.rows:
        return call.outputs()
    if backend == "reference":
        return reference.attend(call)
    chosen = variants.find(backend, variant)
    with torch.cuda.device_of(call.q):
        if backend == "cuda":
            from sglrig_kernels.cuda import launch

            return launch.attend(call, splits, chosen)
        from sglrig_kernels import triton_attention

        return triton_attention.attend(call, splits, chosen)


def index(call: Indexing, backend: str, clean: bool) -> torch.Tensor:
    _check_backend(backend, INDEXER_BACKENDS, call.q.device)
    if backend == "reference":
        return reference.index(call)
    from sglrig_kernels import triton_indexer

    with torch.cuda.device_of(call.q):
        return triton_indexer.index(call, clean)


def _check_backend(backend: str, known: tuple[str, ...], device: torch.device) -> None:
    if backend not in known:
        raise ValueError(f"backend is {backend!r}: use {' or '.join(known)}")
    interpreted = backend == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
    if backend != "reference" and device.type != "cuda" and not interpreted:
        raise UnsupportedInput(
            f"the backend {backend} needs tensors on a CUDA device, and these are on {device}. "
            "reference takes them, and so does triton under TRITON_INTERPRET=1"
        )
