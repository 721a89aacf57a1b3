"""Writes DeepSeek-V4's architecture with small weights from a seed, under DeepSeek's own names."""

import json
import string
import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file

from sglrig_scripted import markers
from sglrig_scripted.checkpoint import VOCABULARY, write_tokenizer
from sglrig_tiny_v4 import quantisation

SEED = 0
RATIOS = (0, 4, 128, 4)  # of each layer's compressed cache
# The kernels fix the heads' sizes, the indexer's heads and the rows that it chooses. With this hidden size,
# SGLang's TileLang kernels take the same tiles as for the real model.
HIDDEN, HEADS, HEAD_DIM, GROUPS = 1024, 8, 512, 2
INDEX_HEADS, INDEX_DIM, CHOSEN = 64, 128, 512
EXPERTS, ACTIVE, HASHED_LAYERS, STREAMS = 4, 2, 3, 4
# Of the low-rank projections and the experts. With a single block of scales, Marlin would take other kernels.
WIDTH, QUANTISED_WIDTH = 128, 256
DEQUANTISED = "dequantised"  # the folder in a quantised checkpoint that has the same weights in BF16
CONTEXT = 4096

Weights = dict[str, torch.Tensor]


def write_checkpoint(folder: Path, quantised: bool = False) -> None:
    folder.mkdir(parents=True)
    tokenizer, width = write_tokenizer(folder), QUANTISED_WIDTH if quantised else WIDTH
    ends = {
        "bos_token_id": tokenizer.token_to_id(markers.BEGIN),
        "eos_token_id": tokenizer.token_to_id(markers.END),
    }
    config = _CONFIG | ends | dict.fromkeys(("q_lora_rank", "o_lora_rank", "moe_intermediate_size"), width)
    (folder / "generation_config.json").write_text(json.dumps(ends | {"do_sample": True, "top_k": 8}))
    torch.manual_seed(SEED)
    weights = {"embed.weight": torch.randn(VOCABULARY, HIDDEN).bfloat16()} | _output()
    for number, ratio in enumerate(RATIOS):
        weights |= _under(f"layers.{number}", _layer(ratio, width, hashed=number < HASHED_LAYERS))
    weights |= _under("mtp.0", _draft_layer(width))

    # So that a reply is legible and ends, the head favours letters, and the end after a full stop.
    head = _linear(VOCABULARY, HIDDEN) / 8
    head[tokenizer.encode(f"{string.ascii_lowercase}.").ids] *= 8
    stop, start = weights["embed.weight"][tokenizer.encode(f".{markers.END_THINK}").ids]
    head[ends["eos_token_id"]] = (stop - start) * 8 / HIDDEN
    weights["head.weight"] = head
    if quantised:
        weights, meant = quantisation.quantise(weights)
        _save(folder / DEQUANTISED, config, meant)
    _save(folder, config | (quantisation.CONFIG if quantised else {}), weights)


def _save(folder: Path, config: Mapping[str, object], weights: Weights) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "model.safetensors").chmod(0o644)


def _layer(ratio: int, width: int, hashed: bool) -> Weights:
    weights = _under("attn", _attention(ratio, width)) | _under("ffn", _experts(width, hashed))
    for part in ("attn", "ffn"):
        weights |= _mixing(f"hc_{part}", (2 + STREAMS) * STREAMS, 3) | {f"{part}_norm.weight": _norm(HIDDEN)}
    return weights


def _draft_layer(width: int) -> Weights:
    """It leans on the last token's embedding, as the model does, so that some of its drafts are accepted."""
    inputs = {"e_proj.weight": 4 * torch.eye(HIDDEN).bfloat16(), "h_proj.weight": _linear(HIDDEN, HIDDEN)}
    norms = {name: _norm(HIDDEN) for name in ("enorm.weight", "hnorm.weight")}
    return _layer(0, width, hashed=False) | _output() | inputs | norms


def _output() -> Weights:
    return _mixing("hc_head", STREAMS, 1) | {"norm.weight": _norm(HIDDEN)}


def _attention(ratio: int, rank: int) -> Weights:
    weights = {
        "attn_sink": 4 + torch.randn(HEADS),  # about as much as a full window, so that its loss shows
        "wq_a.weight": _linear(rank, HIDDEN),
        "q_norm.weight": _norm(rank),
        "wq_b.weight": _linear(HEADS * HEAD_DIM, rank),
        "wkv.weight": _linear(HEAD_DIM, HIDDEN),
        "kv_norm.weight": _norm(HEAD_DIM),
        "wo_a.weight": _linear(GROUPS * rank, HEADS * HEAD_DIM // GROUPS),
        "wo_b.weight": _linear(HIDDEN, GROUPS * rank),
    }
    if ratio:
        weights |= _under("compressor", _compressor(ratio, HEAD_DIM))
    if ratio == 4:
        weights |= _under("indexer.compressor", _compressor(ratio, INDEX_DIM))
        weights["indexer.wq_b.weight"] = _linear(INDEX_HEADS * INDEX_DIM, rank)
        weights["indexer.weights_proj.weight"] = _linear(INDEX_HEADS, HIDDEN)
    return weights


def _compressor(ratio: int, width: int) -> Weights:
    state = 2 * width if ratio == 4 else width  # its blocks overlap
    return {
        "ape": torch.randn(ratio, state) / 2,
        "wkv.weight": _linear(state, HIDDEN),
        "wgate.weight": _linear(state, HIDDEN),
        "norm.weight": _norm(width),
    }


def _experts(width: int, hashed: bool) -> Weights:
    weights = {"gate.weight": _linear(EXPERTS, HIDDEN)}
    if hashed:
        weights["gate.tid2eid"] = torch.rand(VOCABULARY, EXPERTS).argsort()[:, :ACTIVE].contiguous()
    else:  # far apart, since rounding would decide a near tie, and so change a token's whole output
        weights["gate.bias"] = 4.0 * torch.randperm(EXPERTS)
    for expert in ("shared_experts", *(f"experts.{number}" for number in range(EXPERTS))):
        inward = {name: _linear(width, HIDDEN) for name in ("w1.weight", "w3.weight")}
        weights |= _under(expert, inward | {"w2.weight": _linear(HIDDEN, width) / 4})
    return weights


def _mixing(name: str, outputs: int, scales: int) -> Weights:
    return {
        f"{name}_fn": _linear(outputs, STREAMS * HIDDEN).float(),
        f"{name}_base": torch.randn(outputs) / 2,
        f"{name}_scale": 0.5 + torch.rand(scales) / 2,
    }


def _linear(outputs: int, inputs: int) -> torch.Tensor:
    return (torch.randn(outputs, inputs) / inputs**0.5).bfloat16()


def _norm(width: int) -> torch.Tensor:
    return (1 + torch.randn(width) / 10).bfloat16()


def _under(prefix: str, weights: Weights) -> Weights:
    return {f"{prefix}.{name}": weight for name, weight in weights.items()}


_CONFIG = {
    "architectures": ["DeepseekV4ForCausalLM"],
    "model_type": "deepseek_v4",
    "dtype": "bfloat16",
    "tie_word_embeddings": False,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": CONTEXT,
    "hidden_size": HIDDEN,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "hc_mult": STREAMS,
    "hc_sinkhorn_iters": 20,
    "hc_eps": 1e-6,
    "num_hidden_layers": len(RATIOS),
    "num_nextn_predict_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 1,
    "head_dim": HEAD_DIM,
    "qk_rope_head_dim": 64,
    "o_groups": GROUPS,
    "sliding_window": 128,
    "compress_ratios": [*RATIOS, 0],
    "rope_theta": 10000,
    "compress_rope_theta": 160000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 16,
        "original_max_position_embeddings": CONTEXT // 16,
        "beta_fast": 32,
        "beta_slow": 1,
    },
    "index_n_heads": INDEX_HEADS,
    "index_head_dim": INDEX_DIM,
    "index_topk": CHOSEN,
    "n_routed_experts": EXPERTS,
    "n_shared_experts": 1,
    "num_experts_per_tok": ACTIVE,
    "num_hash_layers": HASHED_LAYERS,
    "scoring_func": "sqrtsoftplus",
    "topk_method": "noaux_tc",
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "swiglu_limit": 10.0,  # which these weights never reach
}

if __name__ == "__main__":
    write_checkpoint(Path(sys.argv[1]))
