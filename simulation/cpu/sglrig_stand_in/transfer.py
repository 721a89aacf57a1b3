"""The KV transfer's place: the prompt goes from prefill to decode, over the ports that mooncake would use."""

import asyncio
import os
import random
import time
from collections import defaultdict

from aiohttp import ClientSession, ClientTimeout, TCPConnector, web

from sglrig_stand_in import metrics
from sglrig_stand_in.chat import Json

PATIENCE = 300  # seconds, as SGLang's


class Transfer:
    """Decode tells prefill's bootstrap port where it listens, and prefill sends there."""

    def __init__(self, address: str) -> None:
        self.sending = self.receiving = 0
        self._address, self._port = address, 0
        self._rooms: defaultdict[int, asyncio.Future[str]] = defaultdict(asyncio.Future)
        self._http = ClientSession(
            connector=TCPConnector(limit=0), timeout=ClientTimeout(PATIENCE), raise_for_status=True
        )

    async def listen(self, bootstrap_port: int | None) -> None:
        """Decode takes another port at each start, on every interface, as mooncake does."""
        app = web.Application()
        app.router.add_post("/{room}", self._arrived)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        lowest, highest = (int(os.environ[f"MC_{end}_RPC_PORT"]) for end in ("MIN", "MAX"))
        self._port = bootstrap_port or random.randint(lowest, highest)
        await web.TCPSite(runner, self._address if bootstrap_port else "0.0.0.0", self._port).start()

    async def close(self) -> None:
        await self._http.close()

    async def send(self, request: Json, prompt: str) -> None:
        self.sending += 1
        try:
            url, started = await self._collect(request["bootstrap_room"]), time.monotonic()
            await self._post(url, request, prompt)
            metrics.TRANSFER.observe(1000 * (time.monotonic() - started))
        finally:
            self.sending -= 1

    async def receive(self, request: Json) -> str:
        self.receiving += 1
        try:
            with metrics.FAILED_TRANSFERS.count_exceptions(BaseException):  # a client may give up too
                prefill = f"http://{request['bootstrap_host']}:{request['bootstrap_port']}"
                await self._post(prefill, request, f"http://{self._address}:{self._port}")
                return await self._collect(request["bootstrap_room"])
        finally:
            self.receiving -= 1

    async def _post(self, url: str, request: Json, text: str) -> None:
        (await self._http.post(f"{url}/{request['bootstrap_room']}", data=text)).release()

    async def _arrived(self, message: web.Request) -> web.Response:
        text = await message.text()
        self._rooms[int(message.match_info["room"])].set_result(text)
        return web.Response()

    async def _collect(self, room: int) -> str:
        try:
            return await asyncio.wait_for(self._rooms[room], PATIENCE)
        finally:
            del self._rooms[room]
