"""Explains a failed start with the worker's own flags, and with commands in the form that the user called."""

from collections.abc import Iterable
from functools import partial

from sglrig.agent.diagnosis import log
from sglrig.base import hints
from sglrig.base.errors import Problem
from sglrig.plan.model import Service


def diagnose(blocks: Iterable[str], worker: Service | None = None) -> log.LogDiagnosis:
    fraction = worker.flag("mem-fraction-static") if worker else None
    return log.diagnose(blocks, fraction or "", partial(hints.command, host="HOST"))


def causes_in(text: str, worker: Service) -> list[Problem]:
    """Returns the cause that a worker's log shows, or none."""
    found = diagnose([text], worker).causes if worker.role != "router" else []
    return [
        Problem(f"cause [{one.cause}]: in {worker.name}, {one.summary}", one.fix, one.line) for one in found
    ]
