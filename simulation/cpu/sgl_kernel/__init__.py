"""Takes the place of sglang-kernel in the CPU runtime, where the real one cannot load libcuda.

SGLang imports its kernels by name long before it knows whether it will call them. Here each name
imports, and calling one is an error: no result ever comes from this package.
"""

from collections.abc import Callable
from functools import cache
from typing import NoReturn


@cache  # one function for each name, so that a plugin can replace it wherever it was imported
def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def needs_gpu(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} needs a GPU, and this is sglrig's CPU runtime")

    return needs_gpu
