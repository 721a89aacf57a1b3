"""Logs each request by the id that the proxy gave it, so that one search finds it in every service."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

HEADER = "x-request-id"
_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_PROBE = "sglrig-probe"
_log = logging.getLogger(__name__)


@contextmanager
def logged(request_id: str, path: str) -> Iterator[Callable[[int], None]]:
    """Logs a request's arrival, and yields what to call with its status once the answer is sent.

    SGLang's handler of a stream returns 2 s after its last byte. The canary's requests are left out.
    """
    name = request_id if _ID.fullmatch(request_id) else "without an id"
    level = logging.DEBUG if request_id == _PROBE else logging.INFO
    started, has_ended = time.monotonic(), False

    def end(how: str) -> None:
        nonlocal has_ended
        if not has_ended:
            _log.log(level, "request %s: %s after %.2f s", name, how, time.monotonic() - started)
        has_ended = True

    _log.log(level, "request %s: received POST %s", name, path)
    try:
        yield lambda status: end(f"answered {status}")
    finally:
        end("cut short")
