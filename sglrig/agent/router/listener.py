"""Accepts connections, with or without TLS, and stops without losing one.

Under systemd the sockets outlive this process, so a connection that is not accepted waits for the next.
"""

import asyncio
import ipaddress
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from aiohttp import web

from sglrig.agent.router import errors
from sglrig.agent.router.certificate import Certificate

_FIRST_PASSED = 3  # of the file descriptors that systemd hands over
_TLS_HANDSHAKE = b"\x16"
_OPENING_SECONDS = 10
_QUIET_SECONDS = 1  # for the next request on a connection that a client keeps open

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def sockets(addresses: Sequence[tuple[str, int]]) -> list[socket.socket]:
    """Returns those that systemd holds, or else new ones."""
    if os.environ.get("LISTEN_PID") == str(os.getpid()):
        passed = [socket.socket(fileno=_FIRST_PASSED + at) for at in range(int(os.environ["LISTEN_FDS"]))]
        for one in passed:
            one.set_inheritable(False)  # or smg would hold it too
        return passed
    return [socket.create_server(address, backlog=socket.SOMAXCONN) for address in addresses]


class Listener:
    def __init__(self, app: web.Application, certificate: Certificate | None) -> None:
        app.middlewares.append(self._watch)
        app.on_response_prepare.append(self._announce_the_end)
        # A client that hangs up must stop its generation too.
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        self._certificate = certificate
        self._sockets: Sequence[socket.socket] = ()
        self._opening: set[asyncio.Task[None]] = set()
        self._requests, self._last_used, self._is_draining = 0, 0.0, False

    async def start(self, listening: Sequence[socket.socket]) -> None:
        await self._runner.setup()
        self._sockets = listening
        for one in listening:
            one.setblocking(False)
            self._listen(one)

    async def drain(self) -> None:
        """Accepts no more, and returns when each accepted connection has had its answer."""
        self._is_draining = True
        for one in self._sockets:
            asyncio.get_running_loop().remove_reader(one)
        while self._requests or self._opening or time.monotonic() - self._last_used < _QUIET_SECONDS:
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        if self._runner.server:
            await self._runner.cleanup()

    def _listen(self, listening: socket.socket) -> None:
        if not self._is_draining:
            asyncio.get_running_loop().add_reader(listening, self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            for _ in range(100):  # then the streams get their turn
                task = loop.create_task(self._open(listening.accept()[0]))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:  # such as too many open files
            logging.error("No connection can be accepted for a second: %s", error)
            loop.remove_reader(listening)
            loop.call_later(1, self._listen, listening)

    async def _open(self, connection: socket.socket) -> None:
        assert self._runner.server
        try:
            async with asyncio.timeout(_OPENING_SECONDS):
                is_tls = self._certificate and await _first_byte(connection) == _TLS_HANDSHAKE
                context = self._certificate.context() if self._certificate and is_tls else None
                await asyncio.get_running_loop().connect_accepted_socket(
                    self._runner.server, connection, ssl=context
                )
            self._last_used = time.monotonic()
        except (OSError, TimeoutError):
            connection.close()

    @web.middleware
    async def _watch(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._certificate and not (request.secure or is_from_here(request)):
            return errors.own(request.path, 400, "This server has TLS: use https:// in its URL.")
        self._requests += 1
        try:
            return await handler(request)
        finally:
            self._requests, self._last_used = self._requests - 1, time.monotonic()

    async def _announce_the_end(self, _request: web.Request, response: web.StreamResponse) -> None:
        if self._is_draining:
            response.force_close()
            response.headers["Connection"] = "close"


def is_from_here(request: web.Request) -> bool:
    """The canary, and a command's SSH tunnel, come from this machine."""
    return ipaddress.ip_address(request.remote or 0).is_loopback


async def _first_byte(connection: socket.socket) -> bytes:
    connection.setblocking(False)
    with suppress(BlockingIOError):
        return connection.recv(1, socket.MSG_PEEK)
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)
