"""A card's memory, streams and graphs. Its tensors have shapes alone, and no values."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from sglrig.agent.rehearsal.redirection import Redirection
from sglrig_trace.operators import FOR_A_CARD

_TORCHS_OWN = ("aten.", "prims.", "c10d.", "profiler.")
_NEEDS_VALUES = re.compile(r"[Mm]eta (tensor|kernel)|data-(in)?dependent")
_TO_THE_HOST = {
    *(torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.cpu, torch.Tensor.numpy),
    *(torch.Tensor.__bool__, torch.Tensor.__int__, torch.Tensor.__index__),
}


class MetaIsCuda(Redirection):
    """Keeps the card's tensors on the meta device, and has them say that they are on the card."""

    def __init__(self) -> None:
        super().__init__("meta")

    def call(self, func: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if isinstance(func, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            name = str(func).removesuffix(".default")
            if not name.startswith(_TORCHS_OWN):
                with self:
                    return FOR_A_CARD[name](*args, **named)
        named.pop("pin_memory", None)
        if func is torch.Tensor.pin_memory:
            return args[0]
        if args and _is_on_card(args[0]):
            if func == torch.Tensor.is_cuda.__get__:
                return True
            if func == torch.Tensor.is_meta.__get__:
                return False
            if func == torch.Tensor.device.__get__:
                return torch.device("cuda", 0)
            targets = [str(one) for one in (*args[1:2], named.get("device")) if not _is_on_card(one)]
            if func in _TO_THE_HOST or (func is torch.Tensor.to and "cpu" in targets):
                args = (_read_back(args[0]), *args[1:])
        elif func is torch.Tensor.copy_ and _is_on_card(args[1]):
            return args[0].copy_(_read_back(args[1]))
        try:
            return func(*args, **named)
        except (NotImplementedError, RuntimeError) as error:
            if not _NEEDS_VALUES.search(str(error)):
                raise
        on_the_host = tree_map_only(torch.Tensor, _read_back, (args, named))
        return tree_map_only(
            torch.Tensor, lambda one: one.to("meta"), func(*on_the_host[0], **on_the_host[1])
        )


def _read_back(tensor: torch.Tensor) -> torch.Tensor:
    """An integer is 1, which is a valid token, slot and count of accepted tokens. All else is 0."""
    value = tensor.dtype in (torch.int32, torch.int64)
    return torch.full_like(tensor, value, device="cpu") if tensor.is_meta else tensor


def _is_on_card(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_meta


class _Idle:
    """A stream, an event or a graph, whose work is always done."""

    device_index = priority = 0

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        self.cuda_stream = id(self)

    def __getattr__(self, name: str) -> Callable[..., bool]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_args, **_kwargs: True

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_error: object) -> None:
        pass


def fake_streams_and_graphs() -> None:
    """To capture a graph is then to run its forward pass, and a replay does nothing."""
    stream, torch.Tensor.record_stream = _Idle(), lambda *_: None
    vars(torch.cuda).update(
        dict.fromkeys(("Stream", "Event", "CUDAGraph", "MemPool"), _Idle),
        **dict.fromkeys(
            ("stream", "StreamContext", "graph", "device", "device_of", "use_mem_pool"), _no_context
        ),
        **dict.fromkeys(("current_stream", "default_stream"), lambda *_args, **_kwargs: stream),
        **dict.fromkeys(("memory_allocated", "memory_reserved", "graph_pool_handle"), lambda *_: 0),
    )


def _no_context(*_args: object, **_kwargs: object) -> nullcontext[None]:
    return nullcontext()
