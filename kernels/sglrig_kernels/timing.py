"""Times calls as a server makes them: replayed from a CUDA graph, with their data not in L2."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

from sglrig_kernels.workloads import Workloads

_REPLAYS = 7
_ENOUGH_MS = 100  # a slow peer gets fewer replays


class CaptureFailed(RuntimeError):
    """The process may be left capturing, and is of no further use."""


def calls_per_graph(workloads: Workloads, bytes_per_call: int) -> int:
    """Enough to hide the graph's own launch, and few enough that they seldom draw the same rows."""
    most = 32 if workloads.device.type == "cuda" else 1
    return max(1, min(most, workloads.cache_bytes // (8 * bytes_per_call)))


def microseconds(calls: Sequence[Callable[[], object]], workloads: Workloads) -> float:
    """Of one call. On the CPU this only rehearses the steps around it, and the figure means nothing."""
    if workloads.device.type != "cuda":
        started = time.perf_counter()
        calls[0]()
        return (time.perf_counter() - started) * 1e6
    graph = captured(lambda: [call() for call in calls][-1])[0]
    evictor = torch.empty(workloads.cache_bytes // 8, device=workloads.device)
    samples: list[float] = []
    while len(samples) < _REPLAYS and (len(samples) < 2 or sum(samples) < _ENOUGH_MS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        evictor.sum()  # a read, so that no dirty lines are written back during the replay
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end))
    return statistics.median(samples[1:]) * 1000 / len(calls)


def captured(work: Callable[[], object]) -> tuple["torch.cuda.CUDAGraph", object]:
    """The graph, and the result that each replay rewrites. A first run compiles whatever `work` needs."""
    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            result = work()
    except Exception as error:
        raise CaptureFailed(str(error)) from error
    return graph, result


def copy_bytes_per_microsecond(workloads: Workloads) -> float:
    """Counting what is read and what is written."""
    source = torch.zeros(workloads.cache_bytes, dtype=torch.uint8, device=workloads.device)
    target = torch.empty_like(source)
    return 2 * workloads.cache_bytes / microseconds([lambda: target.copy_(source)], workloads)
