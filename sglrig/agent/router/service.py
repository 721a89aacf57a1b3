"""Runs smg, with the proxy in front of it. Each ends when the other does."""

import asyncio
import ctypes
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from sglrig.agent.router import Settings
from sglrig.agent.router.proxy import Proxy

_PR_SET_PDEATHSIG = 1


def main(described: str, *smg: str) -> int:
    settings = Settings(**json.loads(described))

    def key() -> str:
        """Reads the API key. Under `sglrig run` it is in the environment."""
        return (os.environ.get("SGLRIG_API_KEY") or Path(settings.key_file).read_text()).strip()

    proxy = Proxy(settings.upstream, key if settings.key_file else None)
    return asyncio.run(_serve(proxy, settings.addresses, settings.port, smg))


async def _serve(proxy: Proxy, addresses: list[str], port: int, smg: tuple[str, ...]) -> int:
    # A client that hangs up must stop its generation too.
    runner = web.AppRunner(proxy.app, access_log=None, handler_cancellation=True, shutdown_timeout=5)
    await runner.setup()
    for address in addresses:
        await web.TCPSite(runner, address, port, backlog=1024).start()
    libc = ctypes.CDLL(None)
    router = await asyncio.create_subprocess_exec(
        *smg, preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    )

    def drain() -> None:
        with suppress(ProcessLookupError):
            router.terminate()

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain)
    status = await router.wait()
    await runner.cleanup()
    return status if status >= 0 else 128 - status
