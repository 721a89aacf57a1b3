"""Calls the library with pointers and strides. It needs neither torch's headers nor its ABI."""

import ctypes
import math
from ctypes import c_float, c_int32, c_int64, c_void_p
from functools import cache
from pathlib import Path

import torch

from sglrig_kernels.calls import Attention, Source
from sglrig_kernels.cuda.build import built
from sglrig_kernels.splits import block_count, scratch, split_count
from sglrig_kernels.variants import CUDA, Variant

HEADS_PER_BLOCK = (8, 16, 32)
# As in grouping.h. Each lane of a warp knows one run.
_ENTRIES_OF_A_RUN, _MOST_RUNS = 2048, 32
_STREAMS, _COUNTERS_PER_STREAM = 128, 512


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
        *((name, c_void_p) for name in ("arrivals", "runs", "run_lengths")),
        ("scale", c_float),
        *((name, c_int32) for name in ("rows", "heads", "splits")),
    )


class Arrivals:
    """The counters that tell a block that it is the last of its row's splits. A launch leaves them zero.

    Launches on one stream never overlap, so each stream has its own. All are allocated at the first call,
    because memory that is zeroed while a graph is captured is zero only once that graph has been replayed.
    """

    def __init__(self, device: torch.device) -> None:
        self.counters = torch.zeros(_STREAMS, _COUNTERS_PER_STREAM, dtype=torch.int32, device=device)
        self._streams: dict[int, int] = {}

    def of(self, stream: int, blocks: int) -> torch.Tensor | None:
        """Returns None if there are too few, and then a second launch merges."""
        number = self._streams.setdefault(stream, len(self._streams))
        return self.counters[number] if number < _STREAMS and blocks <= _COUNTERS_PER_STREAM else None


arrivals_on = cache(Arrivals)


def attend(call: Attention, splits: int | None, variant: Variant = CUDA) -> tuple[torch.Tensor, torch.Tensor]:
    runs = sum(-(-source.width * variant.query_rows // _ENTRIES_OF_A_RUN) for source in call.sources)
    if variant.query_rows > 1 and not 0 < runs <= _MOST_RUNS:
        variant = CUDA
    library = library_for(call.q.device, variant)
    return launch(library, call, splits, torch.cuda.current_stream().cuda_stream, variant)


def launch(
    library: ctypes.CDLL, call: Attention, splits: int | None, stream: int, variant: Variant = CUDA
) -> tuple[torch.Tensor, torch.Tensor]:
    group = heads_per_block(call.heads, variant)
    splits = splits or split_count(call, group, variant)
    outputs, partials = call.outputs(), scratch(call, splits)
    counters = (
        arrivals_on(call.q.device).of(stream, block_count(call, group, variant)) if variant.merges else None
    )
    runs = _runs(call, variant) if variant.query_rows > 1 else (None, None)
    first, second = [*map(_described, call.sources), _Source()][:2]
    arguments = _Arguments(
        *(call.q.data_ptr(), call.q.stride(0), call.q.stride(2), first, second),
        *map(_address, (call.sink, *outputs, *partials, counters if splits > 1 else None, *runs)),
        *(call.scale * math.log2(math.e), call.rows, call.heads, splits),
    )
    if error := library.sparse_mla_decode(ctypes.byref(arguments), group, c_void_p(stream)):
        raise RuntimeError(f"the CUDA attention kernel failed: {error.decode()}")
    return outputs


def heads_per_block(heads: int, variant: Variant) -> int:
    return min(variant.most_heads, next((size for size in HEADS_PER_BLOCK if size >= heads), heads))


@cache
def library_for(device: torch.device, variant: Variant = CUDA) -> ctypes.CDLL:
    major, minor = torch.cuda.get_device_capability(device)
    return load(built(major * 10 + minor, variant))


def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.sparse_mla_decode.restype = ctypes.c_char_p
    return library


def _runs(call: Attention, variant: Variant) -> tuple[torch.Tensor, torch.Tensor]:
    """Allocates what group_rows writes: each group's entries, and the lengths of its runs."""
    groups, width = -(-call.rows // variant.query_rows), sum(source.width for source in call.sources)
    indices = call.sources[0].indices
    return indices.new_empty(groups, width * variant.query_rows, 2), indices.new_empty(groups, _MOST_RUNS)


def _described(source: Source) -> _Source:
    return _Source(
        *map(_address, (source.cache, source.indices, source.lengths)),
        *(source.cache.stride(0), source.indices.stride(0), source.page_size, source.slots, source.width),
    )


def _address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())
