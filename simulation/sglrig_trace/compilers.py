"""Compiles each kernel in Triton or TileLang for the fake card as it is called, and launches none."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from sglrig.agent.rehearsal import card
from sglrig_kernels.cuda import launch
from sglrig_trace.record import Kernel, Record


def watch_triton(record: Record, sm: int) -> None:
    target, run = GPUTarget("cuda", sm, 32), triton.runtime.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )

    def compile_alone(function: Any, *words: Any, **keywords: Any) -> None:
        name = f"{function.__module__}.{function.__name__}"
        try:
            with torch._C.DisableTorchFunction():
                compiled = run(function, *words, **keywords | {"warmup": True})
            record.add(Kernel("triton", name, compiled.hash[:12], compiled.metadata.shared))
        except triton.TritonError as error:
            record.add(Kernel("triton", name, fault=_last_words(error)))

    triton.runtime.JITFunction.run = compile_alone


def watch_tilelang(record: Record, sm: int) -> None:
    import tilelang

    target = tilelang.tvm.target.Target({"kind": "cuda", "arch": f"sm_{sm}"})

    def compile_alone(function: Any, pass_configs: Any = None, **_options: Any) -> Callable[..., None]:
        name = str(function.attrs["global_symbol"])
        try:
            with tilelang.tvm.transform.PassContext(opt_level=3, config=pass_configs), target:
                built = tilelang.lower(function, target=target, enable_device_compile=True)
        except Exception as error:  # TVM raises many kinds
            record.add(Kernel("tilelang", name, fault=_last_words(error)))
        else:
            for one in built.device_mod.functions.values():
                shared = int(one.attrs.get("dyn_shared_memory_buf", 0))
                record.add(Kernel("tilelang", name, str(tilelang.tvm.ir.structural_hash(one)), shared))
        return lambda *_arguments: None

    vars(sys.modules["tilelang.jit"])["compile"] = compile_alone


def watch_prebuilt(record: Record) -> None:
    def note(name: str, /, *words: Any, **_keywords: Any) -> Any:
        record.add(Kernel("prebuilt", name))
        # Most write into their arguments. The norms return a result like their input.
        return torch.empty_like(words[0]) if words and isinstance(words[0], torch.Tensor) else None

    vars(card)["call_prebuilt"] = note


def watch_our_cuda_kernel(record: Record) -> None:
    def compile_alone(library: Any, call: Any, _splits: object, _stream: int, variant: Any) -> Any:
        group = launch.heads_per_block(call.heads, variant)
        name = f"sglrig_kernels.{variant.label}"
        record.add(Kernel("cuda", name, f"{group} heads", library.shared_bytes(group)))
        return call.outputs()

    vars(launch)["launch"] = compile_alone


def _last_words(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())[-300:]
