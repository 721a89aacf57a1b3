"""Answers torch's device queries as a card would, and hides the real cards, which may be serving."""

import importlib.abc
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

MIB = 2**20
CONTEXT_BYTES = 1024 * MIB  # an estimate of what CUDA and NCCL take before the weights load
_NEED_THE_DRIVER = ("sgl_kernel", "deep_gemm", "deep_ep", "flash_mla")


@dataclass
class FakeCard:
    name: str
    sm: int
    memory_mib: int
    used_bytes: int = CONTEXT_BYTES

    def install(self) -> None:
        """Fakes the card. Call it before SGLang is imported, which asks some of its questions at once."""
        count = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        sys.meta_path.insert(0, _KernelFinder())
        import torch
        import torch._dynamo  # it reads torch.cuda as it is imported, and needs the real one

        major, minor = divmod(self.sm, 10)
        total = self.memory_mib * MIB
        properties = SimpleNamespace(
            name=self.name,
            major=major,
            minor=minor,
            total_memory=total,
            is_integrated=False,
            multi_processor_count=128,  # it sizes launches, and nothing is launched
            warp_size=32,
            max_threads_per_block=1024,
            shared_memory_per_block_optin=99 * 1024,
        )
        answers = {
            **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
            **dict.fromkeys(("set_device", "empty_cache", "synchronize", "_lazy_init"), None),
            "is_current_stream_capturing": False,
            "device_count": count,
            "current_device": 0,
            "get_device_name": self.name,
            "get_device_capability": (major, minor),
            "get_device_properties": properties,
        }
        vars(torch.cuda).update({name: _answering(answer) for name, answer in answers.items()})
        vars(torch.cuda).update(
            mem_get_info=lambda *_: (total - self.used_bytes, total), Stream=_Idle, Event=_Idle
        )
        from sglang.srt.utils import common

        common.get_nvgpu_memory_capacity = _answering(self.memory_mib)  # it would run nvidia-smi


def _answering(answer: object) -> Callable[..., object]:
    return lambda *_args, **_kwargs: answer


class _Idle:
    """A stream or an event that nothing is ever put on."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        pass


class _Kernels(ModuleType):
    """Any name imports from it, and calling one is an error."""

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("__"):
            raise AttributeError(name)

        return lambda *args, **kwargs: call_prebuilt(f"{self.__name__}.{name}", *args, **kwargs)


def call_prebuilt(name: str, /, *_args: object, **_kwargs: object) -> object:
    raise NotImplementedError(f"{name} needs a card")


class _KernelFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "sgl_kernel.scalar_type":  # it holds constants, for which SGLang has its own substitute
            raise ImportError(name)
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] in _NEED_THE_DRIVER else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Kernels(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass
