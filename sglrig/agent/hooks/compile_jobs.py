"""Works out MAX_JOBS from this machine's memory. Without it, ninja runs a compiler on every core."""

import os
import re
from pathlib import Path

from sglrig.agent.protocol import remote
from sglrig.agent.stored import write_file

GIB = 2**30
COMPILER_BYTES = 8 * GIB  # the most that nvcc is reported to take for a file of FlashInfer's MoE module
RANK_BYTES = 3.5 * GIB


def at_start(total_bytes: int, cards: int, cores: int) -> int:
    """Returns the jobs that fit in half of what the cards' ranks leave: two workers may compile."""
    return _fitting((total_bytes - cards * RANK_BYTES) / 2, cores)


def beside_a_server(available_bytes: int, cores: int) -> int:
    """Returns the jobs that fit in what is free now, beside the rehearsal that starts them."""
    return _fitting(available_bytes - RANK_BYTES, cores)


def _fitting(memory_bytes: float, cores: int) -> int:
    return max(1, min(cores, int(memory_bytes // COMPILER_BYTES)))


@remote
def jobs_that_fit(while_serving: bool) -> int:
    sizes = re.findall(r"^(\w+):\s+(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
    total, available = (int(dict(sizes)[name]) * 1024 for name in ("MemTotal", "MemAvailable"))
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdigit():  # a container's
        total = min(total, int(text))
        available = min(available, total - int(limit.with_name("memory.current").read_text()))
    cores, cards = len(os.sched_getaffinity(0)), len(list(Path("/dev").glob("nvidia[0-9]*")))
    return beside_a_server(available, cores) if while_serving else at_start(total, cards, cores)


def main(environment_file: str) -> None:
    write_file(Path(environment_file), f"MAX_JOBS={jobs_that_fit(while_serving=False)}\n")
