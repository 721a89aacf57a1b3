"""The router's service: smg, with the door in front of it. Each ends when the other does."""

import asyncio
import ctypes
import json
import signal
from contextlib import suppress

from aiohttp import web

from sglrig_onhost.door import Door
from sglrig_onhost.host import api_key

_PR_SET_PDEATHSIG = 1


def main(settings: str, *smg: str) -> int:
    door = json.loads(settings)
    key = api_key if door["needs_key"] else None
    return asyncio.run(_serve(Door(door["upstream"], key), door["addresses"], door["port"], smg))


async def _serve(door: Door, addresses: list[str], port: int, smg: tuple[str, ...]) -> int:
    # A client that hangs up must stop its generation too.
    runner = web.AppRunner(door.app, access_log=None, handler_cancellation=True, shutdown_timeout=5)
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
