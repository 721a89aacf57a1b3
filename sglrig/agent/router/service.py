"""Runs smg, with the proxy in front of it. Each ends when the other does."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from sglrig.agent.router import RECORDS_FILE, SMG_KEY, USAGE_FILE, ProxySettings, smg
from sglrig.agent.router.certificate import Certificate
from sglrig.agent.router.ledger import Ledger
from sglrig.agent.router.listener import Listener, sockets
from sglrig.agent.router.outages import Outages
from sglrig.agent.router.proxy import Proxy
from sglrig.agent.router.recorder import Recorder
from sglrig.agent.router.usage import Usage
from sglrig.agent.stored import write_file

_LOOPBACK = "127.0.0.1"
_SAVE_SECONDS, _WATCHDOG_SECONDS = 10, 5


def main(described: str, *words: str) -> int:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    settings = msgspec.json.decode(described, type=ProxySettings)
    addresses = [(address, settings.port) for address in settings.addresses]
    try:
        certificate = Certificate(*settings.tls) if settings.tls else None
    except OSError as error:
        sys.exit(f"router.tls: {' and '.join(settings.tls)} cannot be used: {error}")
    return uvloop.run(_serve(settings, sockets(addresses), certificate, words[1:]))


async def _serve(
    settings: ProxySettings,
    listening: list[socket.socket],
    certificate: Certificate | None,
    smgs_words: tuple[str, ...],
) -> int:
    state = Path(os.environ["STATE_DIRECTORY"])
    assert settings.retention
    recorder = Recorder(state / RECORDS_FILE, settings.retention)
    usage = Usage(state / USAGE_FILE, lambda: recorder.fault)
    ledger, outages = Ledger(usage, recorder), Outages(settings.hold_seconds, settings.canary_file)
    smg_key = secrets.token_hex(24)  # so that its own port is no way around the proxy
    write_file(Path(os.environ["RUNTIME_DIRECTORY"], SMG_KEY), smg_key, 0o600)
    proxy = _proxy(settings, smg_key, ledger, outages)
    listener, stop = Listener(proxy.app, certificate), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async def serve() -> None:
        await smg.until_ready(settings, stop)
        await listener.start(listening)
        while not await _is_set_within(stop, _SAVE_SECONDS):
            await asyncio.to_thread(usage.save)  # a busy disk must not look like a frozen proxy
        outages.stop_holding()
        with suppress(TimeoutError):
            async with asyncio.timeout(settings.drain_seconds):
                await listener.drain()
                await asyncio.gather(*proxy.in_the_background, return_exceptions=True)

    counts = web.AppRunner(usage.app, access_log=None)
    await counts.setup()
    if settings.usage_port:
        await web.TCPSite(counts, _LOOPBACK, settings.usage_port).start()
    router, printer = await smg.start(smgs_words, smg_key)
    chores = [smg.register(settings, smg_key), recorder.run(), _feed_the_watchdog()]
    beside = [asyncio.create_task(one) for one in (*chores, *map(outages.watch, settings.workers))]
    serving, ended = asyncio.create_task(serve()), asyncio.create_task(router.wait())
    frozen = asyncio.create_task(smg.until_frozen(settings.upstream))
    await asyncio.wait([serving, ended, frozen], return_when=asyncio.FIRST_COMPLETED)
    if frozen.done():
        logging.error("%s", frozen.result())
    with suppress(ProcessLookupError):
        router.kill()  # even with no request left, it would take 5 s to stop
    if drained := serving.done():
        serving.result()
    for task in (serving, frozen, *beside):
        task.cancel()
    status = await ended
    printer.join(1)  # its last lines say why it ended
    ledger.is_closing = True
    await listener.close()
    usage.save()
    await recorder.flush()
    return 0 if drained else status if status >= 0 else 128 - status


def _proxy(settings: ProxySettings, smg_key: str, ledger: Ledger, outages: Outages) -> Proxy:
    def key() -> str:
        """Reads the API key. Under `sglrig run` it is in the environment."""
        return (os.environ.get("SGLRIG_API_KEY") or Path(settings.key_file).read_text()).strip()

    return Proxy(
        settings.upstream,
        key if settings.key_file else None,
        named_keys=settings.named_keys,
        ledger=ledger,
        outages=outages,
        envelope=settings.envelope,
        models=settings.models or [settings.model],
        upstream_key=smg_key,
        origins=settings.origins,
        media_hosts=settings.media_hosts,
        share_cache=settings.share_cache,
        stores=settings.stores,
        replicas=settings.replicas,
    )


async def _feed_the_watchdog() -> None:
    """Tells systemd that the event loop runs. systemd replaces a proxy that stops saying so."""
    address = os.environ.get("NOTIFY_SOCKET", "").replace("@", "\0")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        while address:
            with suppress(OSError):
                systemd.sendto(b"WATCHDOG=1", address)
            await asyncio.sleep(_WATCHDOG_SECONDS)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
