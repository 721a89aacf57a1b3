"""transformers' DeepSeek-V4 in fp32, exact, or rounded as a server is: FP8 in the caches, and BF16 elsewhere.

The distance between the two is the noise that a right server has. This process must never import SGLang,
whose changes to transformers leave the RoPE table uninitialised.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers.models.deepseek_v4 import modeling_deepseek_v4 as v4

_FP8_MAX, _FP8_DIMS, _DIMS_PER_SCALE = 448, 448, 64
_AT_ONCE = 64
_MASKED = -1e30


@dataclass
class Attended:
    output: Tensor  # [tokens, heads, 512], before the inverse RoPE
    scores: Tensor | None = None  # the indexer's: [tokens, compressed rows]


class Reference:
    def __init__(self, checkpoint: Path, rounds_queries: bool = False) -> None:
        """`rounds_queries` is for FlashInfer's kernel, which also has the queries and the softmax in FP8."""
        self._model = v4.DeepseekV4ForCausalLM.from_pretrained(
            checkpoint, dtype=torch.float32, attn_implementation="eager"
        ).requires_grad_(False)
        self._rounds_queries = rounds_queries

    def log_probabilities(self, tokens: list[int], rounded: bool) -> Tensor:
        """Returns [tokens, vocabulary]."""
        with self._watched(rounded):
            return self._model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)

    def attend(self, number: int, x: Tensor, chosen: Tensor | None, rounded: bool) -> Attended:
        """Runs one layer's attention on a sequence, over the given choice of compressed rows."""
        model, x, positions = self._model.model, x[None].float(), torch.arange(len(x))[None]
        layer, age = model.layers[number].self_attn, positions.T - positions
        mask = torch.where((age >= 0) & (age < layer.sliding_window), 0.0, -torch.inf)[None, None]
        angles = {layer.rope_layer_type: model.rotary_emb(x, positions, layer_type=layer.rope_layer_type)}
        with self._watched(rounded, chosen) as seen:
            layer(x, angles, positions, mask)
        return Attended(**seen)

    @contextmanager
    def _watched(self, rounded: bool, chosen: Tensor | None = None) -> Iterator[dict[str, Tensor]]:
        """Calls transformers' own steps on a few queries at a time, which keeps the tensors small."""
        attend, score, choose = (
            v4.eager_attention_forward,
            v4.DeepseekV4IndexerScorer.forward,
            v4.DeepseekV4Indexer.forward,
        )
        seen: dict[str, Tensor] = {}

        def attention(layer: Any, q: Tensor, kv: Tensor, _: Tensor, mask: Tensor, **keywords: Any) -> Any:
            coarse, outputs = rounded and self._rounds_queries, []
            q, kv = _as_cached(q) if coarse else q, _as_cached(kv) if rounded else kv
            for few, its_mask in zip(q.split(_AT_ONCE, 2), mask.split(_AT_ONCE, 2), strict=True):
                used = (its_mask > _MASKED).any(2).flatten()
                output, shares = attend(
                    layer, few, kv[:, :, used], kv[:, :, used], its_mask[..., used], **keywords
                )
                outputs.append((_fp8(shares) @ kv[:, :, used]).transpose(1, 2) if coarse else output)
            seen["output"] = _bf16(torch.cat(outputs, 1)[0]) if rounded else torch.cat(outputs, 1)[0]
            return seen["output"][None], None

        def scorer(module: Any, q: Tensor, keys: Tensor, x: Tensor) -> Tensor:
            q, keys = (_fp8(q), _fp8(keys)) if rounded else (q, keys)
            parts = zip(q.split(_AT_ONCE, 1), x.split(_AT_ONCE, 1), strict=True)
            seen["scores"] = torch.cat([score(module, few, keys, its_x)[0] for few, its_x in parts])
            return seen["scores"][None]

        def indexer(*words: Any) -> Tensor:
            own = choose(*words)
            return own if chosen is None else chosen[None]

        with ExitStack() as stack:
            stack.enter_context(patch.object(v4, "eager_attention_forward", attention))
            stack.enter_context(patch.object(v4.DeepseekV4IndexerScorer, "forward", scorer))
            stack.enter_context(patch.object(v4.DeepseekV4Indexer, "forward", indexer))
            for module in self._model.modules() if rounded else ():
                if isinstance(module, torch.nn.Linear | v4.DeepseekV4RMSNorm | v4.DeepseekV4DecoderLayer):
                    stack.enter_context(module.register_forward_hook(lambda _, __, output: _bf16(output)))
            yield seen


def _bf16(x: Tensor) -> Tensor:
    return x.bfloat16().float()


def _as_cached(x: Tensor) -> Tensor:
    groups = x[..., :_FP8_DIMS].unflatten(-1, (-1, _DIMS_PER_SCALE))
    return torch.cat([_fp8(groups).flatten(-2), _bf16(x[..., _FP8_DIMS:])], dim=-1)


def _fp8(x: Tensor) -> Tensor:
    """Rounds each row to FP8, under a power of two that fits it."""
    scale = (x.abs().amax(-1, keepdim=True).clamp(min=1e-20) / _FP8_MAX).log2().ceil().exp2()
    return (x / scale).to(torch.float8_e4m3fn).float() * scale
