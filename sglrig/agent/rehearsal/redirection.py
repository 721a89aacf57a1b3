"""Keeps on another device the tensors that are asked for on a card."""

from collections.abc import Callable, Mapping
from typing import Any

import torch


class Redirection(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        named = dict(kwargs or {})
        if _is_cuda(named.get("device")):
            named["device"] = self._device
        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        if func is torch.Tensor.to:
            args = tuple(self._device if _is_cuda(one) else one for one in args)
        return self.call(func, args, named)

    def call(self, func: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Makes a call whose devices have been replaced."""
        return func(*args, **named)


def _is_cuda(device: object) -> bool:
    return type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith("cuda"))
