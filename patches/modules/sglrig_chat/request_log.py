"""Logs each request by the id that the proxy gave it, so that one search finds it in every service."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

HEADER = "x-request-id"
_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_PROBE = "sglrig-probe"
_log = logging.getLogger(__name__)


@dataclass
class Outcome:
    status: int | None = None
    is_complete: bool = False


@contextmanager
def logged(request_id: str, path: str) -> Iterator[Outcome]:
    """Logs the arrival too, since a request that hangs has no end. The canary's requests are left out."""
    outcome, started = Outcome(), time.monotonic()
    name = request_id if _ID.fullmatch(request_id) else "without an id"
    level = logging.DEBUG if request_id == _PROBE else logging.INFO
    _log.log(level, "request %s: received POST %s", name, path)
    try:
        yield outcome
    finally:
        how = f"answered {outcome.status}" if outcome.is_complete else "cut short"
        _log.log(level, "request %s: %s after %.2f s", name, how, time.monotonic() - started)
