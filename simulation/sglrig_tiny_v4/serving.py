"""Starts real SGLang on the tiny V4, with the recorder in each rank, and sends it the cases."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sglrig_tiny_v4.cases import CHUNK, Case

REPLIES = "replies.json"
TOP_TOKENS = 16
Setup = Callable[[Path], None]  # runs in each rank, with the folder of the recording

_FLAGS = {"host": "127.0.0.1", "skip_tokenizer_init": True, "log_level": "warning"}
CARD_FLAGS = {
    "chunked_prefill_size": CHUNK,
    "max_total_tokens": 32768,
    "swa_full_tokens_ratio": 0.5,
    "max_running_requests": 4,
    "moe_runner_backend": "triton",  # SGLang takes V4's experts for FP4 ones
    "watchdog_timeout": 3600,  # a first step compiles, or is interpreted
}
_CPU_FLAGS = {
    "device": "cpu",
    "disable_cuda_graph": True,
    "disable_overlap_schedule": True,
    "sleep_on_idle": True,
}
_CPU_ENV = {
    "SGLRIG_TWINS": "1",
    "TRITON_INTERPRET": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "SGLANG_USE_CPU_ENGINE": "1",
}


def serve(
    checkpoint: Path, folder: Path, kernels: str, cases: Sequence[Case], on_card: bool, setup: Setup | None
) -> None:
    """Leaves in the folder each step, the replies and the kernels' reports. The cases share their flags."""
    os.environ.update({} if on_card else _CPU_ENV, SGLRIG_KERNELS=kernels, SGLRIG_KERNELS_REPORTS=str(folder))
    os.environ.update(SGLANG_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if ranks := cases[0].flags.get("tp_size"):  # or a CPU must have a NUMA node for each
        os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = "|".join("0" * ranks)
    from sglang.srt.entrypoints.engine import Engine

    from sglrig_tiny_v4.recording import CURRENT_CASE

    Engine.run_scheduler_process_func = staticmethod(partial(_run_rank, folder, setup))
    flags = _FLAGS | CARD_FLAGS | ({} if on_card else _CPU_FLAGS) | cases[0].flags
    if "quantization_config" in json.loads((checkpoint / "config.json").read_text()):
        flags["moe_runner_backend"] = "auto"
    engine = Engine(model_path=str(checkpoint), **flags)
    replies = {}
    for case in cases:
        (folder / CURRENT_CASE).write_text(case.name)
        replies[case.name] = [
            reply for batch in case.batches for reply in _ask(engine, batch, case.new_tokens)
        ]
    (folder / REPLIES).write_text(json.dumps(replies))
    engine.shutdown()


def _ask(engine: Any, prompts: list[list[int]], new_tokens: int) -> list[dict[str, Any]]:
    sampling = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
    replies = engine.generate(
        input_ids=prompts, sampling_params=sampling, return_logprob=True, top_logprobs_num=TOP_TOKENS
    )
    return [{"prompt": prompt} | reply["meta_info"] for prompt, reply in zip(prompts, replies, strict=True)]


def _run_rank(folder: Path, setup: Setup | None, *words: Any, **keywords: Any) -> None:
    from sglang.srt.managers.scheduler import run_scheduler_process

    from sglrig_kernels.dispatch import Dispatcher
    from sglrig_tiny_v4 import recording

    # The comparison is itself a check, so the backend needs no table from the tuner.
    Dispatcher._backend = lambda self, *_: self._mode  # type: ignore[method-assign]
    recording.install(folder)
    if setup:
        setup(folder)
    run_scheduler_process(*words, **keywords)
