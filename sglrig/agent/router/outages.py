"""Holds a request while its model has no worker, and sends on one that a dead worker never took up.

smg fails a request alike whether the worker refused the connection or died of that request. So the proxy
keeps a connection of its own to each worker, and knows from it which ones were listening.
"""

import asyncio
import hashlib
import math
import re
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aiohttp import ClientResponse

from sglrig.agent.router.errors import RefusedError
from sglrig.agent.stored import load

CRASH_SECONDS = 3  # for which a worker may go on accepting requests after its scheduler has died
_NOTICE_SECONDS = 10  # in which smg's health checks take a dead worker out
_SUSPECT_SECONDS = 900
_USUAL_WAIT = 30  # seconds, where nothing tells how long a start takes
_ERROR_CODE = "x-smg-error-code"
_IS_STOPPING = b"This worker is stopping"  # a patched worker's words
_KEEPALIVE = {socket.TCP_KEEPIDLE: 2, socket.TCP_KEEPINTVL: 1, socket.TCP_KEEPCNT: 3}
_LOST = re.compile(rb"error sending request for url \((http://[^/]+)")


class Outages:
    def __init__(self, hold_seconds: float = 0, canary_file: str = "") -> None:
        self._hold_seconds, self._canary_file = hold_seconds, canary_file
        self._is_stopping = False
        self._listening: frozenset[str] = frozenset()
        self._since: dict[str, float] = {}  # by model, when it first failed a request
        self._deaths: dict[bytes, list[tuple[str, float]]] = {}  # of workers, by a request that they had

    def stop_holding(self) -> None:
        """Gives each held request one more try, so that none keeps the router from stopping."""
        self._is_stopping = True

    async def watch(self, worker: str) -> None:
        address = urlsplit(worker)
        while True:
            with suppress(OSError):
                reader, writer = await asyncio.open_connection(address.hostname, address.port)
                with closing(writer):
                    _notice_a_power_cut(writer.get_extra_info("socket"))
                    self._listening |= {worker}
                    await reader.read()
            self._listening -= {worker}
            await asyncio.sleep(0.25)

    async def answer(
        self, model: str, body: bytes, send: Callable[[], Awaitable[ClientResponse]], holds: bool = True
    ) -> ClientResponse:
        """Returns the first answer that comes from a worker. `send` makes one attempt."""
        self._refuse_if_deadly(body)
        deadline, pause, has_lost_one = time.monotonic() + self._hold_seconds * holds, 0.05, False
        while True:
            sent, listening, is_last = time.time(), self._listening, self._is_stopping
            answer = await send()
            said = await answer.read() if answer.status >= 500 or has_no_worker(answer) else b""
            lost = _LOST.search(said) if _ERROR_CODE in answer.headers else None
            if lost and lost[1].decode() in listening:
                self._judge_the_death(lost[1].decode(), body, sent)
            if lost or (answer.status == 503 and _IS_STOPPING in said):
                if not has_lost_one:
                    deadline, has_lost_one = max(deadline, time.monotonic() + _NOTICE_SECONDS), True
            elif not has_no_worker(answer):
                if answer.ok:
                    self._since.pop(model, None)
                    self._acquit(body)
                return answer
            self._since.setdefault(model, time.time())
            if is_last or time.monotonic() >= deadline:
                raise self._still_out(model)
            await asyncio.sleep(pause := min(2 * pause, 2))

    def _judge_the_death(self, worker: str, body: bytes, sent: float) -> None:
        """Raises unless the request came too late for the worker's scheduler to have taken it up."""
        now = time.time()
        deaths = self._deaths.setdefault(hashlib.sha256(body).digest(), [])
        if not any(one == worker and now - at < _NOTICE_SECONDS for one, at in deaths):
            deaths.append((worker, now))
        self._refuse_if_deadly(body)
        if sent < min(now - CRASH_SECONDS, self._from_the_canary("frozen_since").get(worker, now)):
            raise RefusedError(502, "The worker stopped while it had this request. Send it again.")

    def _refuse_if_deadly(self, body: bytes) -> None:
        """Clients send a failed request again, and one that crashes workers would keep the server down."""
        if not self._deaths:  # as a rule, so no body is hashed
            return
        recent = time.time() - _SUSPECT_SECONDS
        self._deaths = {one: deaths for one, deaths in self._deaths.items() if deaths[-1][1] > recent}
        if len(self._deaths.get(hashlib.sha256(body).digest(), ())) > 1:
            minutes = _SUSPECT_SECONDS // 60
            raise RefusedError(
                400,
                f"A worker has died twice while it had this request, so it is refused for {minutes} minutes.",
            )

    def _acquit(self, body: bytes) -> None:
        if self._deaths:
            self._deaths.pop(hashlib.sha256(body).digest(), None)

    def _still_out(self, model: str) -> RefusedError:
        outage, now = self._from_the_canary("outages").get(model, {}), time.time()
        since = min(outage.get("since", now), self._since.get(model, now))
        when = f"since {time.strftime('%F %T UTC', time.gmtime(since))}, {now - since:.0f} s ago"
        if not outage.get("restarts", True):
            return RefusedError(503, f"No worker serves {model}, {when}, and none is starting.", _USUAL_WAIT)
        left = math.ceil(outage.get("ready_at", 0) - now)
        outlook = f" By its last start, it will be back in {left} s." if left > 0 else ""
        wait = 1 if self._is_stopping and not outage else left if left > 0 else _USUAL_WAIT
        return RefusedError(503, f"The server is restarting, {when}.{outlook}", wait)

    def _from_the_canary(self, part: str) -> dict[str, Any]:
        try:
            return load(part, Path(self._canary_file).read_bytes(), lambda report: dict(report[part]))
        except OSError:  # under `sglrig run` there is no canary
            return {}


def _notice_a_power_cut(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def has_no_worker(answer: ClientResponse) -> bool:
    """smg says the first of a model whose workers are down, and the second while they first load."""
    return answer.headers.get(_ERROR_CODE) in ("no_available_workers", "model_not_found")
