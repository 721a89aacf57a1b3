"""Keeps the functions behind SGLang's own torch operators. On the meta device, torch would skip them."""

from collections.abc import Callable
from typing import Any

import torch

FOR_A_CARD: dict[str, Callable[..., Any]] = {}


def keep_as_they_are_registered() -> None:
    """Call it before SGLang is imported."""
    register = torch.library.Library.impl

    def keeping(library: Any, name: Any, function: Any, dispatch_key: str = "", **options: Any) -> None:
        if dispatch_key == "CUDA" and library.ns != "aten":
            FOR_A_CARD[f"{library.ns}.{name}"] = function
        register(library, name, function, dispatch_key, **options)

    torch.library.Library.impl = keeping
