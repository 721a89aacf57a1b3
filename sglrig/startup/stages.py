"""Follows a worker through its start, and tells when a stage has been silent for too long."""

import re
from dataclasses import dataclass

COMPILE, CONNECT, CAPTURE = "compile", "connect the cards", "graph capture"
# Each stage, by the line that opens it. A draft model goes through some of them again.
_OPENED_BY = {
    CONNECT: r"Init (parallel|torch distributed) begin",
    "load the weights": r"Init (parallel|torch distributed) ends|Load weight begin",
    "allocate the KV cache": r"Load weight end",
    "tune the kernels": r"Running FlashInfer autotune",
    CAPTURE: r"Capture .*graph (begin|failed)",
    "warm up": r"Uvicorn running on",
}
# Ranks that wait for each other spin in silence. No other stage has a limit: a disk can be very slow.
SILENT_SECONDS = {CONNECT: 300, CAPTURE: 1800}
_PERCENT = re.compile(r"(\d{1,3})% Completed|(\d{1,3})%\|")


@dataclass
class Start:
    ranks: int
    heard: float  # when it last logged a line or ran a compiler
    stage: str = "import SGLang"
    compiling: bool = False
    last_lines: str = ""

    def see(self, lines: str, compiling: bool, now: float) -> None:
        """`lines` is the end of its log. The stage stays when its opening line has left that."""
        if compiling or lines != self.last_lines:
            self.heard = now
        self.last_lines, self.compiling = lines, compiling
        opened = [
            (match.start(), stage) for stage, line in _OPENED_BY.items() for match in re.finditer(line, lines)
        ]
        self.stage = max(opened, default=(0, self.stage))[1]

    def hangs(self, now: float) -> bool:
        return (
            self.ranks > 1 and self.stage in SILENT_SECONDS and now - self.heard > SILENT_SECONDS[self.stage]
        )

    @property
    def activity(self) -> str:
        return f"{COMPILE}, during {self.stage}" if self.compiling else self.stage

    def __str__(self) -> str:
        percents = _PERCENT.findall("".join(self.last_lines.splitlines()[-1:]))
        return self.activity + "".join(f", {''.join(percent)}%" for percent in percents[-1:])
