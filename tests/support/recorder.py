"""A relay from a Unix socket to the router, which keeps each request and its answer."""

import asyncio
import json
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Thread

from aiohttp import ClientSession, ClientTimeout, web

from sglrig.agent.router.forwarding import passed
from sglrig.verify.exchange import PATHS
from sglrig.verify.replies import read_events
from tests.support.proxy import documents

_APIS = {path: api for api, path in PATHS.items()}


@dataclass
class Recorded:
    api: str
    request: dict = field(repr=False)
    headers: dict = field(repr=False)
    status: int = 0
    answer: bytes = field(default=b"", repr=False)

    @property
    def reply(self):
        return read_events(self.api, documents(self.answer.decode()))


@contextmanager
def recording(socket, port):
    """Yields the list that the requests to the three APIs go into."""
    recorded = []

    async def relay(request):
        body = await request.read()
        one = Recorded(_APIS.get(request.path), json.loads(body or "{}"), dict(request.headers))
        recorded.extend([one] * (request.path in _APIS))
        url, headers = f"http://127.0.0.1:{port}{request.path_qs}", passed(request.headers)
        async with ClientSession(timeout=ClientTimeout()) as session:
            answer = await session.request(request.method, url, data=body, headers=headers)
            one.status = answer.status
            response = web.StreamResponse(status=answer.status, headers=passed(answer.headers))
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    one.answer += chunk
                    await response.write(chunk)
            return response

    app, loop = web.Application(client_max_size=2**26), asyncio.new_event_loop()
    app.router.add_route("*", "/{path:.*}", relay)
    runner = web.AppRunner(app, shutdown_timeout=1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.UnixSite(runner, socket).start())
    (thread := Thread(target=loop.run_forever)).start()
    try:
        yield recorded
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
