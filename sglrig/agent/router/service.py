"""Runs smg, with the proxy in front of it. Each ends when the other does."""

import asyncio
import ctypes
import json
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import uvloop
from aiohttp import ClientError, ClientSession, web

from sglrig.agent.router import Settings
from sglrig.agent.router.certificate import Certificate
from sglrig.agent.router.listener import Listener, sockets
from sglrig.agent.router.proxy import Proxy
from sglrig.agent.router.usage import Usage

_PR_SET_PDEATHSIG = 1
_LOOPBACK = "127.0.0.1"
_READY_SECONDS = 10  # for smg to find the workers that are up. Those that load may take an hour
_SAVE_SECONDS = 10


def main(described: str, *smg: str) -> int:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    settings = Settings(**json.loads(described))
    addresses = [(address, settings.port) for address in settings.addresses]
    addresses += [(_LOOPBACK, settings.second_port)] * bool(settings.second_port)
    try:
        certificate = Certificate(*settings.tls) if settings.tls else None
    except OSError as error:
        sys.exit(f"router.tls: {' and '.join(settings.tls)} cannot be used: {error}")
    return uvloop.run(_serve(settings, sockets(addresses), certificate, smg))


async def _serve(
    settings: Settings, listening: list[socket.socket], certificate: Certificate | None, smg: tuple[str, ...]
) -> int:
    def key() -> str:
        """Reads the API key. Under `sglrig run` it is in the environment."""
        return (os.environ.get("SGLRIG_API_KEY") or Path(settings.key_file).read_text()).strip()

    state = os.environ.get("STATE_DIRECTORY")
    usage = Usage(Path(state, "usage.json") if state else None)
    proxy = Proxy(
        settings.upstream,
        key if settings.key_file else None,
        named_keys=settings.named_keys,
        usage=usage,
        model=settings.model,
        envelope=settings.envelope,
    )
    listener, stop = Listener(proxy.app, certificate), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async def serve() -> None:
        await _until_ready(settings.upstream, stop)
        await listener.start(listening)
        while not await _is_set_within(stop, _SAVE_SECONDS):
            usage.save()
        with suppress(TimeoutError):
            await asyncio.wait_for(listener.drain(), settings.drain_seconds)

    counts = web.AppRunner(usage.app, access_log=None)
    await counts.setup()
    if settings.usage_port:
        await web.TCPSite(counts, _LOOPBACK, settings.usage_port).start()
    libc = ctypes.CDLL(None)
    router = await asyncio.create_subprocess_exec(
        *smg, preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    )
    serving, ended = asyncio.create_task(serve()), asyncio.create_task(router.wait())
    await asyncio.wait([serving, ended], return_when=asyncio.FIRST_COMPLETED)
    if drained := serving.done():
        with suppress(ProcessLookupError):
            router.kill()  # it has no request left, and would take 5 s to stop
        serving.result()
    serving.cancel()
    status = await ended
    await listener.close()
    usage.save()
    return 0 if drained else status if status >= 0 else 128 - status


async def _until_ready(upstream: str, stop: asyncio.Event) -> None:
    """Leaves new connections waiting while smg starts, since it would fail their requests."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_READY_SECONDS), ClientSession(raise_for_status=True) as session:
            while not await _is_set_within(stop, 0.05):
                with suppress(ClientError):
                    async with session.get(f"{upstream}/readiness"):
                        return


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
