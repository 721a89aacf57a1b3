"""Runs smg, with the proxy in front of it. Each ends when the other does."""

import asyncio
import ctypes
import json
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import uvloop
from aiohttp import ClientError, ClientSession, web

from sglrig.agent.router import PROBE, REQUEST_ID, SMG_KEY, ProxySettings, request_log
from sglrig.agent.router.certificate import Certificate
from sglrig.agent.router.listener import Listener, sockets
from sglrig.agent.router.proxy import Proxy
from sglrig.agent.router.usage import Usage
from sglrig.agent.stored import write_file

_PR_SET_PDEATHSIG = 1
_LOOPBACK = "127.0.0.1"
_READY_SECONDS = 10  # for smg to find the workers that are up. Those that load may take an hour
_SAVE_SECONDS = 10
# smg takes a key only as a flag, which every user could read in its command line.
_WITH_A_KEY = "import os, sys, smg.cli; smg.cli.main([*sys.argv[1:], '--api-key', os.environ['SMG_KEY']])"


def main(described: str, *smg: str) -> int:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    settings = ProxySettings(**json.loads(described))
    addresses = [(address, settings.port) for address in settings.addresses]
    try:
        certificate = Certificate(*settings.tls) if settings.tls else None
    except OSError as error:
        sys.exit(f"router.tls: {' and '.join(settings.tls)} cannot be used: {error}")
    return uvloop.run(_serve(settings, sockets(addresses), certificate, smg))


async def _serve(
    settings: ProxySettings,
    listening: list[socket.socket],
    certificate: Certificate | None,
    smg: tuple[str, ...],
) -> int:
    def key() -> str:
        """Reads the API key. Under `sglrig run` it is in the environment."""
        return (os.environ.get("SGLRIG_API_KEY") or Path(settings.key_file).read_text()).strip()

    state = os.environ.get("STATE_DIRECTORY")
    usage = Usage(Path(state, "usage.json") if state else None)
    smg_key = secrets.token_hex(24)  # so that its own port is no way around the proxy
    write_file(Path(os.environ["RUNTIME_DIRECTORY"], SMG_KEY), smg_key, 0o600)
    proxy = Proxy(
        settings.upstream,
        key if settings.key_file else None,
        named_keys=settings.named_keys,
        usage=usage,
        model=settings.model,
        envelope=settings.envelope,
        models=settings.models,
        upstream_key=smg_key,
        origins=settings.origins,
        media_hosts=settings.media_hosts,
        share_cache=settings.share_cache,
        stores=settings.stores,
    )
    listener, stop = Listener(proxy.app, certificate), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async def serve() -> None:
        await _until_ready(settings, stop)
        await listener.start(listening)
        while not await _is_set_within(stop, _SAVE_SECONDS):
            usage.save()
        with suppress(TimeoutError):
            async with asyncio.timeout(settings.drain_seconds):
                await listener.drain()
                await asyncio.gather(*proxy.in_the_background, return_exceptions=True)

    counts = web.AppRunner(usage.app, access_log=None)
    await counts.setup()
    if settings.usage_port:
        await web.TCPSite(counts, _LOOPBACK, settings.usage_port).start()
    libc = ctypes.CDLL(None)
    reading, writing = os.pipe()
    router = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", _WITH_A_KEY, *smg[1:]),
        env=os.environ | {"SMG_KEY": smg_key},
        stdout=writing,
        stderr=writing,
        preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    os.close(writing)
    output = os.fdopen(reading, errors="replace")
    relay = threading.Thread(target=request_log.relay, args=[output], daemon=True)
    relay.start()
    registering = asyncio.create_task(_register(settings, smg_key))
    serving, ended = asyncio.create_task(serve()), asyncio.create_task(router.wait())
    await asyncio.wait([serving, ended], return_when=asyncio.FIRST_COMPLETED)
    if drained := serving.done():
        with suppress(ProcessLookupError):
            router.kill()  # it has no request left, and would take 5 s to stop
        serving.result()
    serving.cancel()
    registering.cancel()
    status = await ended
    relay.join(1)  # its last lines say why it ended
    await listener.close()
    usage.save()
    return 0 if drained else status if status >= 0 else 128 - status


async def _register(settings: ProxySettings, key: str) -> None:
    """Names those workers to smg, once it listens. It then waits for each to come up."""
    left = list(settings.registers)
    headers = {REQUEST_ID: PROBE, "Authorization": f"Bearer {key}"}
    async with ClientSession(raise_for_status=True, headers=headers) as session:
        while left:
            worker = {"url": left[-1], "worker_type": "regular"}
            try:
                async with session.post(f"{settings.upstream}/workers", json=worker):
                    left.pop()
            except ClientError:
                await asyncio.sleep(0.2)


async def _until_ready(settings: ProxySettings, stop: asyncio.Event) -> None:
    """Leaves new connections waiting while smg starts, since it would fail their requests."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_READY_SECONDS), ClientSession(raise_for_status=True) as session:
            while not await _is_set_within(stop, 0.05):
                with suppress(ClientError):
                    async with session.get(f"{settings.upstream}/readiness") as answer:
                        # smg is ready as soon as any one model is.
                        wanted = len(settings.workers)
                        if not wanted or (await answer.json())["healthy_workers"] >= wanted:
                            return


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
