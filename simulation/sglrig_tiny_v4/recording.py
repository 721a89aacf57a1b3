"""Runs in each of SGLang's ranks, and saves what went into each attention layer and what came out.

A CUDA graph replays no Python. So a layer copies its tensors into buffers that stay in place, which the graph
captures too, and the buffers are read after each step.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from sglrig_tiny_v4.cases import CHUNK

CURRENT_CASE = "case"  # a file in the folder
_MOST_ROWS = 8 * CHUNK
Original = Callable[..., Any]


class Buffers:
    def __init__(self) -> None:
        self._kept: dict[str, torch.Tensor] = {}

    def write(self, name: str, rows: torch.Tensor) -> None:
        if name not in self._kept:
            with torch.inference_mode(False):
                self._kept[name] = torch.zeros(
                    _MOST_ROWS, *rows.shape[1:], dtype=rows.dtype, device=rows.device
                )
        self._kept[name][: len(rows)].copy_(rows[:_MOST_ROWS])

    def read(self, count: int) -> dict[str, torch.Tensor]:
        return {name: kept[:count].to("cpu", copy=True) for name, kept in self._kept.items()}


class Recorder:
    """Its three public methods are SGLang AROUND hooks."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._buffers, self._steps = folder, Buffers(), itertools.count()

    def layer(self, original: Original, layer: Any, x: torch.Tensor, *words: Any, **keywords: Any) -> Any:
        self._buffers.write(f"input {layer.layer_id}", x)
        return original(layer, x, *words, **keywords)

    def attention(self, original: Original, backend: Any, **keywords: Any) -> Any:
        out, layer = original(backend, **keywords), keywords["layer"]
        self._buffers.write(f"output {layer.layer_id}", out[:, : layer.tp_q_head_num])
        if keywords["compress_ratio"] == 4:
            chosen = backend.forward_metadata.core_attn_metadata.c4_sparse_page_indices
            self._buffers.write(f"chosen {layer.layer_id}", chosen)
        return out

    def step(self, original: Original, runner: Any, batch: Any, *words: Any, **keywords: Any) -> Any:
        case = self._folder / CURRENT_CASE
        if runner.is_draft_worker or not case.exists():
            return original(runner, batch, *words, **keywords)
        places = _places(runner, batch)  # before a graph pads the batch
        result = original(runner, batch, *words, **keywords)
        step = {
            "case": case.read_text(),
            "mode": batch.forward_mode.name,
            "replayed": bool(result.can_run_graph),
            "rows": places | self._buffers.read(len(places["slot"])),
        }
        rank = torch.distributed.get_rank()
        torch.save(step, self._folder / f"rank-{rank}-step-{next(self._steps):06}.pt")
        return result


def install(folder: Path) -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    recorder = Recorder(folder)
    for place, hook in (
        ("models.deepseek_v4.MQALayer.forward", recorder.layer),
        ("layers.attention.deepseek_v4_backend.DeepseekV4AttnBackend.forward", recorder.attention),
        ("model_executor.model_runner.ModelRunner.forward", recorder.step),
    ):
        HookRegistry.register(f"sglang.srt.{place}", hook, HookType.AROUND)


def _places(runner: Any, batch: Any) -> dict[str, torch.Tensor]:
    """Returns each row's request and position, its slot in the cache, and that of the token before it."""
    positions, requests = batch.positions.cpu().clone(), batch.req_pool_indices.cpu()
    is_prefill = batch.forward_mode.name == "EXTEND"
    counts = batch.extend_seq_lens.cpu().long() if is_prefill else len(positions) // len(requests)
    requests = requests.repeat_interleave(counts)
    return {
        "request": requests,
        "position": positions,
        "slot": batch.out_cache_loc.cpu().clone(),
        "slot before": runner.req_to_token_pool.req_to_token.cpu()[requests, positions - 1],
    }
