"""What a run of the canary leaves for the next run, for the exporter and for `status`."""

from dataclasses import dataclass, field
from typing import cast

from sglrig.agent import layout
from sglrig.agent.canary.health import HealthSample
from sglrig.agent.protocol import decode
from sglrig.agent.stored import load


@dataclass
class CanaryFinding:
    kind: str  # frozen, transfer, open, or the name of a check
    service: str
    detail: str


@dataclass
class CanaryReport:
    time: float = 0
    format: int = 1
    problems: list[CanaryFinding] = field(default_factory=list)
    samples: dict[str, HealthSample] = field(default_factory=dict)
    open: list[str] = field(default_factory=list)  # workers whose ports nftables cannot close
    restarts: dict[str, int] = field(default_factory=dict)
    blamed: dict[str, float] = field(default_factory=dict)  # when a hung transfer restarted a decode worker
    checks: dict[str, str | None] = field(default_factory=dict)  # the fault that each found
    seconds: float | None = None  # that the router took to answer
    busy: bool = False
    asked: float = 0  # when it last asked for a thought and a tool call
    unanswered: int = 0  # how many of those requests in a row have timed out
    # Each one's own checks, if there are several.
    models: dict[str, "CanaryReport"] = field(default_factory=dict)
    age: float = 0  # the probe sets it


def last_report() -> CanaryReport | None:
    try:
        return load(
            layout.CANARY,
            layout.CANARY.read_bytes(),
            lambda one: cast(CanaryReport, decode(CanaryReport, one)),
        )
    except OSError:  # the next run writes a new one
        return None
