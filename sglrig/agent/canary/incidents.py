"""Turns the canary's findings into one message when something breaks, and one when it is over."""

import time
from collections.abc import Collection, Container
from dataclasses import dataclass, field

from sglrig.agent.canary.report import OF_A_SERVICE, CanaryFinding

# Seconds for which a finding must last. A check fails for a moment whenever a service dies under it.
_PATIENCE = {"down": 45, "answer": 60, "thinking": 90, "tool_call": 90}
_TITLES = {
    "frozen": "{} is frozen",
    "transfer": "the KV transfer of {} hangs",
    "open": "the ports of {} are open",
    "crashed": "{} has failed",
    "down": "{} is down",
    "answer": "requests fail ({})",
    "thinking": "thinking is broken ({})",
    "tool_call": "tool calls are broken ({})",
    "disk": "the {} cannot write its files",
    "share": "more answers than usual are odd: {}",
}
_NO_ACTION = "sglrig has changed nothing. `sglrig verify HOST` names the cause."


@dataclass
class Notice:
    title: str
    body: str
    kind: str  # Apprise's: failure, success or info
    owed: list[str] = field(default_factory=list)  # the digests of the URLs that have not had it yet


@dataclass
class Incident:
    since: float
    title: str
    is_told: bool = False


def advance(
    incidents: dict[str, Incident],
    findings: Collection[CanaryFinding],
    well: Container[str],
    host: str,
    now: float,
) -> list[Notice]:
    """Updates the incidents, by subject, and returns the messages that are due.

    One ends only once its subject is `well`, since a service with no finding may still be starting.
    """
    notices, found = [], {one.subject: one for one in reversed(list(findings))}
    for subject, incident in list(incidents.items()):
        if subject not in found and (subject in well or not incident.is_told):
            del incidents[subject]
            body = f"This began at {_clock(incident.since)}, and is over after {_span(now - incident.since)}."
            notices += (
                [Notice(f"{host}: over: {incident.title}", body, "success")] if incident.is_told else []
            )
    for subject, finding in found.items():
        incident = incidents.setdefault(subject, Incident(now, ""))
        if not incident.is_told and now - incident.since >= _PATIENCE.get(finding.kind, 0):
            incident.title, incident.is_told = _TITLES[finding.kind].format(finding.service), True
            logs = f" `sglrig logs HOST {finding.service}` has more." if finding.kind in OF_A_SERVICE else ""
            what = f"At {_clock(incident.since)}, {finding.service}: {finding.detail}."
            body = f"{what}\n{finding.action or _NO_ACTION}"
            notices.append(
                Notice(f"{host}: {incident.title}", (body + logs).replace("HOST", host), "failure")
            )
    return notices


def _clock(moment: float) -> str:
    return time.strftime("%F %T %Z", time.localtime(moment))


def _span(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
