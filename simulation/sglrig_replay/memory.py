"""Lets SGLang keep a card's pools in this machine's memory. Only their indices are ever touched."""

from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.mem_cache import l2_transfer
from sglang.srt.mem_cache.pool_host import base, common

from sglrig.agent.rehearsal.redirection import Redirection

_INDICES = (torch.int32, torch.int64, torch.bool)


class CudaIsCpu(Redirection):
    def __init__(self) -> None:
        super().__init__("cpu")

    def call(self, func: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        named.pop("pin_memory", None)
        if func in (torch.Tensor.pin_memory, torch.Tensor.record_stream):
            return args[0]
        if func is torch.zeros and named.get("dtype", torch.int64) not in _INDICES:
            func = torch.empty  # whose pages take no memory
        return func(*args, **named)


def fake_the_host(free_bytes: int) -> None:
    """Gives HiCache that much RAM. Each copy to or from it ends at once, and moves nothing."""
    base.available_host_memory_bytes = lambda **_: free_bytes
    common.HostTensorAllocator.allocate = lambda _self, dims, dtype, device: torch.empty(dims, dtype=dtype)
    common._cuda_host_register = lambda *_: None
    torch.cuda.Event = _Passed
    engine, done = l2_transfer.L2TransferEngine, l2_transfer.TransferCompletion(_Passed(), _Passed(), False)
    engine.submit_device_to_host = engine.submit_host_to_device = lambda *_args, **_kwargs: done


class _Passed:
    """A CUDA event that has happened."""

    def __init__(self, **_options: object) -> None:
        pass

    def query(self, *_streams: object) -> bool:
        return True

    record = wait = synchronize = query
