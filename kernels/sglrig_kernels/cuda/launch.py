"""Calls the library with pointers and strides. It needs neither torch's headers nor its ABI."""

import ctypes
import math
from ctypes import c_float, c_int32, c_int64, c_void_p
from functools import cache
from pathlib import Path

import torch

from sglrig_kernels.calls import Attention, Source
from sglrig_kernels.cuda.build import built
from sglrig_kernels.splits import scratch, split_count

HEADS_PER_BLOCK = (8, 16, 32)


class _Source(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("cache", "indices", "lengths")),
        *((name, c_int64) for name in ("page_stride", "index_stride")),
        *((name, c_int32) for name in ("page_size", "slots", "width")),
    )


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("q", c_void_p),
        *((name, c_int64) for name in ("q_row_stride", "q_head_stride")),
        *((name, _Source) for name in ("first", "second")),
        *((name, c_void_p) for name in ("sink", "out", "lse", "sums", "weights")),
        ("scale", c_float),
        *((name, c_int32) for name in ("rows", "heads", "splits")),
    )


def attend(call: Attention, splits: int | None) -> tuple[torch.Tensor, torch.Tensor]:
    return launch(library_for(call.q.device), call, splits, torch.cuda.current_stream().cuda_stream)


def launch(
    library: ctypes.CDLL, call: Attention, splits: int | None, stream: int
) -> tuple[torch.Tensor, torch.Tensor]:
    group = next((size for size in HEADS_PER_BLOCK if size >= call.heads), HEADS_PER_BLOCK[-1])
    splits = splits or split_count(call, group)
    outputs, partials = call.outputs(), scratch(call, splits)
    first, second = [*map(_described, call.sources), _Source()][:2]
    arguments = _Arguments(
        *(call.q.data_ptr(), call.q.stride(0), call.q.stride(2), first, second),
        *map(_address, (call.sink, *outputs, *partials)),
        *(call.scale * math.log2(math.e), call.rows, call.heads, splits),
    )
    if error := library.sparse_mla_decode(ctypes.byref(arguments), group, c_void_p(stream)):
        raise RuntimeError(f"the CUDA attention kernel failed: {error.decode()}")
    return outputs


@cache
def library_for(device: torch.device) -> ctypes.CDLL:
    major, minor = torch.cuda.get_device_capability(device)
    return load(built(major * 10 + minor))


def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.sparse_mla_decode.restype = ctypes.c_char_p
    return library


def _described(source: Source) -> _Source:
    return _Source(
        *map(_address, (source.cache, source.indices, source.lengths)),
        *(source.cache.stride(0), source.indices.stride(0), source.page_size, source.slots, source.width),
    )


def _address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())
