"""Which web pages can call the proxy."""

import pytest
from aiohttp import web

from tests.support.proxy import BEARER, KEY, through_the_proxy

CHAT, PAGE, OTHER = "/v1/chat/completions", "https://chat.example", "https://other.example"
EXPOSED = pytest.mark.parametrize("key", [None, lambda: KEY], ids=["default", "exposed"])


def ask(method, path, headers, key=None):
    """Returns the response, and the requests that reached smg. Like smg, the router allows any page."""

    async def answer(_request):
        return web.json_response({}, headers={"Access-Control-Allow-Origin": "*"})

    def use(client):
        return client.request(method, path, headers={"Content-Type": "text/plain"} | headers, data="{}")

    return through_the_proxy(use, answer, key, origins=[PAGE])


@pytest.mark.parametrize(
    "headers",
    [
        *({"Origin": origin} for origin in (OTHER, "null", "http://localhost:3000", f"{PAGE}.other.example")),
        *({"Host": host} for host in ("other.example:30000", "127.0.0.1.other.example", "0.0.0.0", "[")),
        {"Host": "other.example", "Origin": "http://other.example"},
    ],
    ids=str,
)
def test_without_a_key_a_foreign_host_or_origin_gets_a_403(headers):
    response, reached = ask("POST", CHAT, headers)
    assert (response.status, reached, "Access-Control-Allow-Origin" in response.headers) == (403, [], False)


@pytest.mark.parametrize("host", ["localhost:12345", "LOCALHOST", "127.0.0.1:30000", "[::1]:30000"])
def test_a_tunnel_may_have_any_port(host):
    assert ask("POST", CHAT, {"Host": host})[0].status == 200


def test_with_a_key_a_host_goes_by_any_name():
    assert ask("POST", CHAT, BEARER | {"Host": "gpu.example"}, lambda: KEY)[0].status == 200


@EXPOSED
@pytest.mark.parametrize("route", ["DELETE /workers/1", "GET /get_server_info", "POST /flush_cache"])
def test_every_host_serves_only_the_clients_routes(key, route):
    response, reached = ask(*route.split(), BEARER, key)
    assert (response.status, reached) == (404, [])


@EXPOSED
def test_a_listed_page_gets_cors_and_another_does_not(key):
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight, _ = ask("OPTIONS", CHAT, {"Origin": PAGE} | asks, key)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    response, (request,) = ask("POST", CHAT, BEARER | {"Origin": PAGE}, key)
    assert [one.headers.getall("Access-Control-Allow-Origin") for one in (preflight, response)] == [
        [PAGE]
    ] * 2
    assert "Origin" not in request.headers  # a worker would refuse it
    assert ask("OPTIONS", CHAT, {"Origin": OTHER} | asks, key)[0].status == 403


def test_a_listed_page_can_read_why_it_was_refused():
    response, _ = ask("POST", CHAT, {"Origin": PAGE}, lambda: KEY)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (401, PAGE)
