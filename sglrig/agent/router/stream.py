"""The stream to a client. It is kept alive, since Claude Code and opencode wait only 300 s for a byte."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import web

QUIET_SECONDS = 30
EVENTS = "text/event-stream"
_PINGS = {"/v1/messages": b'event: ping\ndata: {"type": "ping"}\n\n'}
_COMMENT = b": keep-alive\n\n"


class ClientStream:
    def __init__(self, request: web.Request) -> None:
        self.response: web.StreamResponse | None = None  # once it has begun
        self._request, self._loop = request, asyncio.get_running_loop()
        self._quiet_since = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._ping: asyncio.Task[None] | None = None

    def keep_alive(self) -> None:
        """Counts the silence from now on. Behind a long queue, the stream begins before the answer."""
        self._quiet_since = self._loop.time()
        self._timer = self._timer or self._loop.call_later(QUIET_SECONDS, self._check)

    async def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> web.StreamResponse:
        if self.response is None:
            self.response = web.StreamResponse(status=status, headers=list(headers))
            await self.response.prepare(self._request)
        return self.response

    async def write(self, events: bytes) -> None:
        assert self.response is not None
        if events:
            self._quiet_since = self._loop.time()
            await self.response.write(events)

    def close(self) -> None:
        for pending in filter(None, [self._timer, self._ping]):
            pending.cancel()

    def _check(self) -> None:
        left = self._quiet_since + QUIET_SECONDS - self._loop.time()
        if left <= 0:
            self._ping, left = self._loop.create_task(self._send_a_ping()), QUIET_SECONDS
        self._timer = self._loop.call_later(left, self._check)

    async def _send_a_ping(self) -> None:
        with suppress(ConnectionError):
            await self.begin(200, [("Content-Type", EVENTS), ("Cache-Control", "no-cache")])
            await self.write(_PINGS.get(self._request.path, _COMMENT))
