import asyncio
import json

import pytest
from aiohttp import ClientPayloadError, web

from sglrig.agent.router import upload
from sglrig.agent.router.codex import for_smg
from sglrig_chat.envelope import opened
from tests.support.proxy import BEARER, KEY, documents, events, streaming, through_the_proxy

TOO_LONG = "The input (70000 tokens) is longer than the model's context length (65536 tokens)."
APIS = ["/v1/chat/completions", "/v1/responses", "/v1/messages"]


def post(path, answer=None, headers=None, options=None, **body):
    """Returns the response, its text, and the requests that reached the router."""

    async def use(client):
        response = await client.post(path, headers=BEARER | (headers or {}), **body or {"json": {}})
        return response, await response.text()

    (response, text), reached = through_the_proxy(use, answer, **options or {})
    return response, text, reached


def refusing(status, document, **headers):
    async def answer(_request):
        return web.json_response(document, status=status, headers=headers)

    return answer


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


@pytest.mark.parametrize("status", [200, 429])
def test_headers_pass_both_ways(status):
    answer = refusing(status, {"error": "busy"}, **{"Retry-After": "7", "x-request-id": "theirs"})
    response, _, (request,) = post(APIS[2], answer, {"x-request-id": "mine", "anthropic-beta": "a,b"})
    assert (request.headers["x-request-id"], request.headers["anthropic-beta"]) == ("mine", "a,b")
    assert (response.headers["x-request-id"], response.headers["Retry-After"]) == ("theirs", "7")


@pytest.mark.parametrize("path", APIS)
def test_a_worker_gets_every_field_but_those_that_steer_the_transfer(path):
    body = {"model": "m", "unknown": [1.0, "é\n", 2**70], "thinking": {"type": "disabled"}}
    _, _, (request,) = post(path, json=body | {"bootstrap_host": "elsewhere"}, options={"envelope": True})
    sealed = json.loads(asyncio.run(request.read()))
    assert "unknown" not in sealed
    assert opened(sealed | {"bootstrap_room": 7}) == body | {"bootstrap_room": 7}


@pytest.mark.parametrize("body", [b"", b"[]", b'{"a": ', b"\xff", b'{"model": ' + b"[" * 100_000])
def test_a_body_that_is_no_json_object_is_refused_here(body):
    response, text, reached = post(APIS[0], data=body)
    assert (response.status, reached) == (400, [])
    assert "not a JSON object" in json.loads(text)["error"]["message"]


@pytest.mark.parametrize("chunked", [None, True])
def test_a_body_past_the_limit_is_refused_here(monkeypatch, chunked):
    monkeypatch.setattr(upload, "LARGEST_REQUEST", 100)
    response, text, reached = post(APIS[2], json={"a": "a" * 100}, chunked=chunked)
    assert (response.status, json.loads(text)["error"]["type"], reached) == (413, "request_too_large", [])


@pytest.mark.parametrize(
    "said", [{"message": TOO_LONG}, {"error": TOO_LONG}, {"error": {"message": TOO_LONG}}]
)
def test_a_prompt_past_the_context_is_refused_in_each_apis_words(said):
    chat, responses, messages = (json.loads(post(path, refusing(400, said))[1]) for path in APIS)
    assert chat["error"]["code"] == responses["error"]["code"] == "context_length_exceeded"
    message = "prompt is too long: 70000 tokens > 65536 maximum"
    assert messages == {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


@pytest.mark.parametrize(
    "form", ["Prefill server error (400 Bad Request): %s", 'data: {"error":{"message":%s']
)
def test_a_workers_error_comes_in_its_own_words(form):
    message = 'The field "n" is wrong: é'
    quoted = form % json.dumps({"object": "error", "message": message, "code": 400})[:-3]
    for path in APIS:
        assert json.loads(post(path, refusing(400, {"error": quoted}))[1])["error"]["message"] == message


def test_a_response_that_stops_half_way_ends_as_failed():
    begun = events({"type": "response.created", "response": {"id": "resp_7"}})
    first, last = documents(post(APIS[1], streaming(begun + 'event: response.in_progress\ndata: {"ty'))[1])
    assert (first["type"], last["type"], last["sequence_number"]) == (
        "response.created",
        "response.failed",
        1,
    )
    assert (last["response"]["id"], last["response"]["error"]["code"]) == ("resp_7", "server_error")


def test_a_message_that_stops_half_way_ends_with_an_error_and_a_whole_one_does_not():
    begun, stop = events({"type": "message_start"}), events({"type": "message_stop"})
    assert documents(post(APIS[2], streaming(begun))[1])[-1]["error"]["type"] == "api_error"
    assert post(APIS[2], streaming(begun + stop))[1] == begun + stop


@pytest.mark.parametrize("half", ["", 'event: delta\ndata: {"ty'])
def test_smgs_own_error_in_a_response_ends_it_as_failed(half):
    begun = events({"type": "delta", "text": 'data: {"error": "only a text"}'})
    smgs = 'data: {"error":{"message":"Stream error: unexpected EOF"}}\n\n'
    first, last = documents(post(APIS[1], streaming(begun + half + smgs + begun))[1])
    assert (first["type"], last["type"]) == ("delta", "response.failed")
    assert last["response"]["error"]["message"].endswith("answer. Stream error: unexpected EOF")


def test_a_chat_stream_that_stops_half_way_cannot_pass_for_whole():
    with pytest.raises(ClientPayloadError):
        post(APIS[0], streaming(events({"choices": [{}]})))
