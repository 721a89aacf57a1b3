"""A stand-in for a CUDA card, under which the code for one runs unchanged on the CPU.

Tensors say that they are on the card. CUDA kernels run in the emulator, and Triton's in its interpreter.
A graph records its launches, runs none until it is replayed, and refuses a read by the host. The card's clock
moves by one microsecond for each launch, so a time is a count.
"""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from emulation import Emulator
from sglrig_kernels.cuda import launch

PROPERTIES = SimpleNamespace(
    name="A fake card",
    major=12,
    minor=0,
    multi_processor_count=8,
    L2_cache_size=1 << 18,
    shared_memory_per_block_optin=99 << 10,
    total_memory=96 << 30,
)
_ATEN = torch.ops.aten
_ALLOCATES = (_ATEN.empty, _ATEN.new_empty, _ATEN.empty_like, _ATEN.empty_strided)
_READS = (_ATEN._local_scalar_dense, _ATEN.nonzero, _ATEN.masked_select, _ATEN.equal, _ATEN.is_nonzero)


@cache
def emulator_of(variant):
    with tempfile.TemporaryDirectory() as folder:
        return Emulator(Path(folder), variant=variant)


class FakeCard:
    def __init__(self):
        self.microseconds, self.capturing, self.fault = 0, None, None

    @property
    def stream(self):
        return 1 if self.capturing else 0  # torch captures on a stream of its own

    def launch(self, work):
        """Runs `work` or records it. It returns how many kernels it stands for, or None for one."""
        self.check()
        if self.capturing:
            self.capturing.launches.append(work)
            return
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            self.microseconds += work() or 1

    def check(self):
        """As on a card, a fault is found by a later call, and by every call after that."""
        if self.fault:
            raise RuntimeError(f"CUDA error: {self.fault}")

    def wait(self, *_):
        self.check()
        if self.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    @contextmanager
    def installed(self):
        assert os.environ["TRITON_INTERPRET"] == "1"
        from triton.runtime import autotuner, interpreter

        interpret = interpreter.GridExecutor.__call__
        cuda = {
            "is_available": lambda: True,
            "current_device": lambda: 0,
            "get_device_properties": lambda *_: PROPERTIES,
            "get_device_name": lambda *_: PROPERTIES.name,
            "get_device_capability": lambda *_: (PROPERTIES.major, PROPERTIES.minor),
            "mem_get_info": lambda *_: (PROPERTIES.total_memory,) * 2,
            "current_stream": lambda *_: SimpleNamespace(cuda_stream=self.stream),
            "is_current_stream_capturing": lambda: bool(self.capturing),
            "synchronize": self.wait,
            "Event": partial(_Event, self),
            "CUDAGraph": partial(_Graph, self),
            "graph": self._capture,
        }
        with ExitStack() as stack:
            for change in (
                patch.multiple(torch.cuda, **cuda),
                patch.object(launch, "library_for", self._library),
                patch.object(launch, "arrivals_on", cache(launch.Arrivals)),
                patch.object(
                    interpreter.GridExecutor,
                    "__call__",
                    lambda *a, **k: self.launch(partial(interpret, *a, **k)),
                ),
                patch.object(autotuner.Autotuner, "_bench", lambda *_, **__: self.wait() or [1.0] * 3),
                _OnCard(self),
            ):
                stack.enter_context(change)
            yield self

    @contextmanager
    def _capture(self, graph):
        self.capturing = graph
        try:
            with _Recorder(self):
                yield
        finally:
            self.capturing = None

    def _library(self, device, variant):
        emulator = emulator_of(variant)

        def run(*arguments):
            emulator.library.emulator_reset(False)
            emulator.allow(1 << 12, 1 << 62)
            self.fault = emulator.library.sparse_mla_decode(*arguments)
            return emulator.counts.launches

        def sparse_mla_decode(arguments, group, stream):
            assert (stream.value or 0) == self.stream
            self.launch(partial(run, arguments, group, stream))

        return SimpleNamespace(sparse_mla_decode=sparse_mla_decode)


class _Event:
    def __init__(self, card, enable_timing=False):
        self.card, self.times, self.synchronize = card, enable_timing, card.wait

    def record(self):
        self.at = self.card.microseconds

    def elapsed_time(self, end):
        assert self.times
        assert end.times
        return (end.at - self.at) / 1000


class _Graph:
    def __init__(self, card):
        self.card, self.launches, self.pool = card, [], []

    def replay(self):
        for work in self.launches:
            self.card.launch(work)


class _OnCard(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function == torch.Tensor.device.__get__:
            return torch.device("cuda", 0)
        if function == torch.Tensor.is_cuda.__get__:
            return True
        if function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu):
            self.card.wait()
        if function is torch.Tensor.sum:  # so that a clock that runs while L2 is evicted shows
            self.card.microseconds += 1
        if "cuda" in str(kwargs.get("device")):
            kwargs["device"] = "cpu"
        return function(*args, **kwargs)


class _Recorder(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = partial(op, *args, **kwargs or {})
        if op.overloadpacket in _READS:
            self.card.wait()
        if op._schema.is_mutable:
            self.card.launch(partial(_rerun, call, ()))
            return args[0]
        result = call()
        if op.overloadpacket in _ALLOCATES:
            self.card.capturing.pool.append(result.fill_(torch.nan if result.is_floating_point() else 7))
        elif not op.is_view:
            self.card.launch(partial(_rerun, call, tree_leaves(result)))
        return result


def _rerun(call, results):
    for kept, new in zip(results, tree_leaves(call()), strict=False):
        kept.copy_(new)
