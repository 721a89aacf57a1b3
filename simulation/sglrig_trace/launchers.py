"""Calls the launchers of SGLang's CUDA modules with the fake tensors. cudart.cpp takes the launches."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import tvm_ffi

from sglrig_kernels.cost.sass import static_shared_bytes
from sglrig_trace.record import Kernel, Record

_CUDA = 2  # DLPack's number for the device, which follows a tensor's address in its struct
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def watch_cuda_modules(record: Record) -> None:
    from sglang.kernels.jit.utils.compile import loader

    allocate = ctypes.cast(ctypes.CDLL(None).allocate_shape_alone, ctypes.c_void_p)
    ffi = ctypes.CDLL(tvm_ffi.libinfo.find_libtvm_ffi())
    ffi.TVMFFIEnvSetDLPackManagedTensorAllocator(allocate, 1, None)
    loader._load = lambda library: _Module(library, record)
    torch.from_dlpack = lambda tensor: tensor


class _Module:
    def __init__(self, library: Path, record: Record) -> None:
        self._real, self._record = tvm_ffi.load_module(str(library)), record
        self._static_bytes, self._name = static_shared_bytes(library), library.stem

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            log = Path(os.environ["TRACE_LAUNCHES"])
            log.write_text("")
            with torch._C.DisableTorchFunction():
                result = _from_ffi(getattr(self._real, name)(*map(_to_ffi, arguments)))
            for symbol, _, dynamic, allowed in map(str.split, log.read_text().splitlines()):
                shared = self._static_bytes[symbol] + int(dynamic)
                fault = "its launcher did not ask for that memory" if int(dynamic) > int(allowed) else None
                self._record.add(Kernel("cuda", f"{self._name}.{name}", symbol, shared, fault))
            return result

        return call


def _to_ffi(value: Any) -> Any:
    if not (isinstance(value, torch.Tensor) and value.is_meta):
        return tvm_ffi.from_dlpack(value.detach()) if isinstance(value, torch.Tensor) else value
    untouched = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")
    capsule = torch.utils.dlpack.to_dlpack(untouched)
    ctypes.c_int32.from_address(_pointer_in(capsule, b"dltensor") + 8).value = _CUDA
    return tvm_ffi.from_dlpack(capsule)


def _from_ffi(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Tensor):
        return torch.empty(tuple(value.shape), dtype=getattr(torch, str(value.dtype)), device="meta")
    return list(map(_from_ffi, value)) if isinstance(value, tvm_ffi.Array) else value
