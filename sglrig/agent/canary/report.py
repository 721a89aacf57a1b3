"""What a run of the canary leaves for the next run, for the exporter and for `status`."""

from dataclasses import dataclass, field
from typing import cast

from sglrig.agent import layout
from sglrig.agent.canary.health import HealthSample
from sglrig.agent.protocol import decode
from sglrig.agent.stored import load

OF_A_SERVICE = ("frozen", "transfer", "open", "crashed", "down")


@dataclass
class CanaryFinding:
    kind: str  # one of OF_A_SERVICE, the name of a check, or that of a warning
    service: str
    detail: str
    action: str = ""  # what sglrig did about it
    run: str = ""  # systemd's id of the start that it is about
    time: float = 0
    is_planned: bool = False  # a command was changing the host

    @property
    def subject(self) -> str:
        """Names what is broken. Findings with one subject are one incident."""
        return self.service if self.kind in OF_A_SERVICE else f"{self.service} {self.kind}"


@dataclass
class Outage:
    """A model that no worker can serve. The proxy tells its clients."""

    since: float
    ready_at: float  # 0 if nothing tells
    restarts: bool


@dataclass
class CanaryReport:
    time: float = 0
    format: int = 1
    problems: list[CanaryFinding] = field(default_factory=list)
    warnings: list[CanaryFinding] = field(default_factory=list)  # the host serves in spite of these
    recent: list[CanaryFinding] = field(default_factory=list)  # about services, in the last minutes
    samples: dict[str, HealthSample] = field(default_factory=dict)  # the first of this run
    history: dict[str, list[HealthSample]] = field(default_factory=dict)  # the last few
    withdrawn: list[str] = field(default_factory=list)  # workers that it keeps out of the router
    # By URL, the time of a frozen one's last step.
    frozen_since: dict[str, float] = field(default_factory=dict)
    outages: dict[str, Outage] = field(default_factory=dict)  # by model
    # Of each odd kind that has jumped, before it did.
    usual_shares: dict[str, float] = field(default_factory=dict)
    counted: float = 0  # when it last counted the odd answers
    undelivered: list[str] = field(default_factory=list)  # why a message or the heartbeat did not go out
    is_changing: bool = False
    open: list[str] = field(default_factory=list)  # workers whose ports nftables cannot close
    restarts: dict[str, int] = field(default_factory=dict)
    # Decode workers whose restart has not cured a transfer.
    blamed: dict[str, float] = field(default_factory=dict)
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
