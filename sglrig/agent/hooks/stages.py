"""Follows a worker through its start, and tells when it has stopped making progress."""

import re
from dataclasses import dataclass

COMPILE, CONNECT, LOAD, CAPTURE = "compile", "connect the cards", "load the weights", "graph capture"
# Each stage, by the line that opens it. A draft model goes through some of them again.
_OPENED_BY = {
    CONNECT: r"Init (parallel|torch distributed) begin",
    LOAD: r"Init (parallel|torch distributed) ends|Load weight begin",
    "allocate the KV cache": r"Load weight end",
    "tune the kernels": r"Running FlashInfer autotune",
    CAPTURE: r"Capture .*graph (begin|failed)",
    "warm up": r"Running warmup|Uvicorn running on",
}
STAGES = tuple(_OPENED_BY)
COMPILERS = ("nvcc", "cicc", "ptxas", "cc1plus", "ninja")
STALLED = "sglrig: the start has stalled"
RANKS_WAIT = "its ranks wait for each other"
# Seconds with no line in the log, no compiler and no reading from disk. Ranks that wait for each other spin.
IDLE_SECONDS, SPINNING_SECONDS = 600, 3600
SILENT_SECONDS = {CONNECT: 300, CAPTURE: 1800}
_PERCENT = re.compile(r"(\d{1,3})% Completed|(\d{1,3})%\|")


def last_stage_in(lines: str) -> str:
    opened = [
        (match.start(), stage) for stage, line in _OPENED_BY.items() for match in re.finditer(line, lines)
    ]
    return max(opened, default=(0, ""))[1]


@dataclass
class Startup:
    ranks: int
    heard: float  # when it last logged a line or ran a compiler
    stage: str = "import SGLang"
    compiling: bool = False
    last_lines: str = ""
    worked: float = 0  # when it last used the CPU
    usage: tuple[float, int, float] = (0, 0, 0)  # the last arguments of `use`

    def see(self, lines: str, compiling: bool, now: float) -> None:
        """Takes in the end of the log. The stage stays when its opening line has left that."""
        if compiling or lines != self.last_lines:
            self.heard = now
        self.last_lines, self.compiling = lines, compiling
        self.stage = last_stage_in(lines) or self.stage

    def use(self, cpu_seconds: float, read_bytes: int, now: float) -> None:
        """Takes in the processes' totals. Answering health checks stays below both thresholds."""
        cpu_before, read_before, then = self.usage
        self.usage = cpu_seconds, read_bytes, now
        if read_bytes - read_before > 2**20:
            self.heard = now
        if cpu_seconds - cpu_before > 0.2 * (now - then):
            self.worked = now

    def hangs(self, now: float, patience: float = 1) -> bool:
        """Whether its ranks have been silent for too long, at a stage where they wait for each other."""
        return self.ranks > 1 and now - self.heard > patience * SILENT_SECONDS.get(self.stage, float("inf"))

    def stall(self, now: float, patience: float = 1) -> str:
        """Says why the start should be ended, if it should."""
        silent = now - self.heard
        if self.hangs(now, patience):
            return f"{RANKS_WAIT}, and it has been silent for {silent:.0f} s"
        if silent > patience * SPINNING_SECONDS or min(silent, now - self.worked) > patience * IDLE_SECONDS:
            return f"it has logged, compiled and read nothing for {silent:.0f} s"
        return ""

    @property
    def activity(self) -> str:
        return f"{COMPILE}, during {self.stage}" if self.compiling else self.stage

    def __str__(self) -> str:
        percents = _PERCENT.findall("".join(self.last_lines.splitlines()[-1:]))
        return self.activity + "".join(f", {''.join(percent)}%" for percent in percents[-1:])
