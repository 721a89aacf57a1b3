"""The real proxy, in this process, in front of a router that a test scripts."""

import asyncio
import json

import uvloop
from aiohttp import web
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from sglrig.agent.router.proxy import Proxy

KEY = "the-key"
BEARER = {"Authorization": f"Bearer {KEY}"}


def through_the_proxy(use, answer=None, key=lambda: KEY, **options):
    """Returns what `use` returns, and the requests that reached the router."""
    reached = []

    async def router(request):
        await request.read()
        reached.append(request)
        return await answer(request) if answer else web.json_response({})

    async def run():
        behind = web.Application()
        behind.router.add_route("*", "/{path:.*}", router)
        async with Server(behind) as upstream:
            url = f"http://127.0.0.1:{upstream.port}"
            proxy = Proxy(url, key, stores=[url], **options)
            async with Client(Server(proxy.app)) as client:
                return await use(client)

    return uvloop.run(asyncio.wait_for(run(), 60)), reached


def streaming(text, piece=7):
    """Returns a router that sends the text as a stream, cut anywhere."""

    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for at in range(0, len(text), piece):
            await response.write(text[at : at + piece].encode())
            await asyncio.sleep(0)
        return response

    return answer


def events(*documents):
    return "".join(
        (f"event: {one['type']}\n" if "type" in one else "") + f"data: {json.dumps(one)}\n\n"
        for one in documents
    )


def documents(stream):
    return [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]
