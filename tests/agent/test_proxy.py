import asyncio
import json

import pytest
from aiohttp import ClientPayloadError, web
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from sglrig.agent.router.codex import for_smg
from sglrig.agent.router.proxy import Proxy

KEY = "the-key"
BEARER = {"Authorization": f"Bearer {KEY}"}


def through_the_proxy(use, answer=None, key=lambda: KEY):
    """Returns what `use` returns, and the requests that reached the router."""
    reached = []

    async def router(request):
        reached.append(request)
        return await answer(request) if answer else web.json_response({})

    async def run():
        behind = web.Application()
        behind.router.add_route("*", "/{path:.*}", router)
        async with Server(behind) as upstream:
            proxy = Proxy(f"http://127.0.0.1:{upstream.port}", key)
            async with Client(Server(proxy.app)) as client:
                return await use(client)

    return asyncio.run(run()), reached


def status_of(method, path, headers, **options):
    async def use(client):
        return (await client.request(method, path, headers=headers, json={})).status

    return through_the_proxy(use, **options)


@pytest.mark.parametrize("headers", [BEARER, {"x-api-key": KEY}])
def test_the_key_opens_the_proxy_and_goes_no_further(headers):
    status, (request,) = status_of("POST", "/v1/messages?beta=true", headers)
    assert (status, request.path_qs) == (200, "/v1/messages?beta=true")
    assert KEY not in str(request.headers)


@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer the"}, {"Authorization": KEY}, {"x-api-key": "é"}]
)
def test_anything_else_is_turned_away(headers):
    assert status_of("GET", "/v1/models", headers) == (401, [])


def test_an_empty_key_file_admits_no_one():
    assert status_of("GET", "/v1/models", {"Authorization": "Bearer "}, key=str) == (401, [])


@pytest.mark.parametrize("route", ["GET /workers", "GET /v1/models/..%2F..%2Fworkers", "DELETE /v1/models"])
def test_the_key_opens_no_other_route(route):
    assert status_of(*route.split(), BEARER) == (404, [])


def test_a_stream_is_passed_on_as_it_comes_and_a_break_stays_a_break():
    heard = asyncio.Event()

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first\n")
        await heard.wait()
        request.transport.abort()
        return response

    async def use(client):
        response = await client.post("/v1/completions", headers=BEARER, json={})
        first = await asyncio.wait_for(response.content.readline(), 30)
        heard.set()
        with pytest.raises(ClientPayloadError):
            await response.read()
        return first

    assert through_the_proxy(use, answer)[0] == b"first\n"


def test_only_codexs_bookkeeping_is_changed():
    request = {"input": [{"type": "reasoning"}, {"type": "reasoning", "id": "own"}], "thinking": False}
    adapted = json.loads(for_smg(json.dumps(request | {"client_metadata": {}}).encode()))
    assert adapted == request | {"input": [{"type": "reasoning", "id": "rs_0"}, request["input"][1]]}
    assert [for_smg(body) for body in (b"[]", b"{", b"{}")] == [b"[]", b"{", b"{}"]
