"""Named keys, from the file that `sglrig keys` writes to the proxy's counts."""

import asyncio
import grp
import json
import os
import time

import pytest
from aiohttp import web
from prometheus_client import generate_latest

from sglrig.agent import keys, layout
from sglrig.agent.probe.deployment import digest_of_key
from sglrig.agent.router import PROBE, upload
from sglrig.agent.router.ledger import Ledger
from sglrig.agent.router.usage import Usage
from sglrig_worker.owners import CACHE_HEADER, OWNER_HEADER
from tests.support.proxy import KEY, events, streaming, through_the_proxy

CHAT = "/v1/chat/completions"
CHAT_USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "prompt_tokens_details": {"cached_tokens": 60},
    "reasoning_tokens": 5,
}
RESPONSES_USAGE = {
    "input_tokens": 100,
    "output_tokens": 20,
    "input_tokens_details": {"cached_tokens": 60},
    "output_tokens_details": {"reasoning_tokens": 5},
}
STREAMS = {
    CHAT: events({"choices": [{}], "usage": None}, {"choices": [], "usage": CHAT_USAGE}) + "data: [DONE]\n\n",
    "/v1/responses": events({"type": "response.completed", "response": {"usage": RESPONSES_USAGE}}),
    "/v1/messages": events(
        {"type": "message_start", "message": {"usage": {"input_tokens": 40, "cache_read_input_tokens": 60}}},
        {"type": "content_block_delta", "delta": {"text": '"usage": {"input_tokens": 9}'}},
        {"type": "message_delta", "usage": {"output_tokens": 20, "reasoning_tokens": 5}},
        {"type": "message_stop"},
    ),
}


@pytest.fixture(autouse=True)
def file(monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "SECRETS", tmp_path)
    monkeypatch.setattr(layout, "NAMED_KEYS", tmp_path / "keys.json")
    monkeypatch.setattr(layout, "ROUTER_USER", grp.getgrgid(os.getgid()).gr_name)
    return layout.NAMED_KEYS


def add(name, limit=None, expires=None):
    return keys.add_key(name, keys.NamedKey(digest_of_key(f"{name}-secret"), limit, "2026-01-01", expires))


def ask(client, key, path=CHAT, **body):
    return client.post(path, headers={"x-api-key": key}, json=body)


def test_a_key_works_and_stops_working_without_a_restart(file):
    async def use(client):
        async def statuses():
            return [(await ask(client, key)).status for key in (KEY, "ci-secret", digest_of_key("ci-secret"))]

        assert await statuses() == [200, 401, 401]
        assert (add("ci"), add("ci")) == (True, False)
        assert await statuses() == [200, 200, 401]
        assert (keys.revoke_key("ci"), keys.revoke_key("ci")) == (True, False)
        assert await statuses() == [200, 401, 401]

    through_the_proxy(use, named_keys=str(file))


async def outcome(client, key):
    answer = await ask(client, key)
    return answer.status if answer.ok else (await answer.json())["error"]["message"].partition(" on ")[0]


@pytest.mark.parametrize("own_key", [lambda: KEY, None], ids=["exposed", "on loopback"])
def test_a_key_that_has_ended_is_told_how(file, own_key):
    add("old", expires=time.time() - 1), add("new", expires=time.time() + 60), add("gone"), add("leaked")
    keys.revoke_key("gone"), keys.rotate_key("leaked", digest_of_key("next"), 0)

    async def use(client):
        return [await outcome(client, f"{name}-secret") for name in ("old", "new", "gone", "leaked")]

    assert through_the_proxy(use, key=own_key, named_keys=str(file))[0] == [
        "The key old expired",
        200,
        "The key gone was revoked",
        "The key leaked was replaced",
    ]
    assert list(json.loads(file.read_text())["keys"]) == ["leaked"]  # all that a release of format 1 reads


def test_both_keys_of_a_rotation_are_one_caller_until_the_name_is_revoked(file):
    async def use(client):
        add("ci")
        await ask(client, "ci-secret")
        keys.rotate_key("ci", digest_of_key("next"), 3600)
        both = [await outcome(client, key) for key in ("ci-secret", "next")]
        keys.revoke_key("ci")
        keys.add_key("ci", keys.NamedKey(digest_of_key("third"), None, "2026-01-02"))
        return both, [await outcome(client, key) for key in ("ci-secret", "next", "third")]

    (both, later), reached = through_the_proxy(use, named_keys=str(file))
    assert (both, later) == ([200, 200], ["The key ci was revoked"] * 2 + [200])
    assert [one.headers[OWNER_HEADER] == reached[0].headers[OWNER_HEADER] for one in reached] == [
        True
    ] * 3 + [False]


def test_a_named_key_cannot_hide_behind_the_canarys_id(file):
    add("ci")
    headers, usage = {"x-api-key": "ci-secret", "x-request-id": PROBE}, Usage()
    _, (reached,) = through_the_proxy(
        lambda client: client.post(CHAT, json={}, headers=headers), named_keys=str(file), ledger=Ledger(usage)
    )
    assert (list(usage.totals), reached.headers["x-request-id"] == PROBE) == (["ci"], False)


@pytest.mark.parametrize("damage", ["{", "[]", '{"format": 1, "keys": {"ci": {}}}'])
def test_a_damaged_file_is_kept_and_admits_only_the_hosts_own_key(file, damage):
    async def use(client):
        add("ci")
        assert (await ask(client, "ci-secret")).status == 200
        file.write_text(damage)
        return [(await ask(client, key)).status for key in (KEY, "ci-secret")]

    assert through_the_proxy(use, named_keys=str(file))[0] == [200, 401]
    with pytest.raises(OSError, match="is damaged"):
        add("other")
    assert file.read_text() == damage


def test_a_later_format_admits_no_named_key(file):
    add("ci")
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    assert through_the_proxy(lambda client: ask(client, "ci-secret"), named_keys=str(file))[0].status == 401


@pytest.mark.parametrize(
    "stored", ["{", '{"format": 2, "keys": {}}', '{"format": 1, "keys": {"a": {"requests": "x"}}}']
)
def test_counts_that_cannot_be_read_are_kept_until_they_are_fixed(tmp_path, stored):
    (path := tmp_path / "usage.json").write_text(stored)
    usage = Usage(path)
    usage.totals["ci"]["requests"] += 1
    usage.save()
    assert (path.read_text(), "cannot be read" in usage.fault) == (stored, True)
    path.write_text('{"format": 1, "keys": {"ci": {"requests": 5}}}')
    usage.save()
    assert (Usage(path).totals, usage.fault) == ({"ci": {"requests": 6}}, "")


def test_a_client_cannot_pass_for_another_key(file):
    async def use(client):
        await ask(client, "ci-secret")
        await client.post(CHAT, json={}, headers={"x-api-key": KEY, OWNER_HEADER: "a", CACHE_HEADER: "a"})

    add("ci")
    _, (named, own) = through_the_proxy(use, named_keys=str(file))
    assert [(OWNER_HEADER in one.headers, CACHE_HEADER in one.headers) for one in (named, own)] == [
        (True, True),
        (False, False),
    ]


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_response_in_the_background_holds_its_slot_and_is_counted(file, hangs_up):
    add("ci", limit=1)
    usage, arrived, answers, stored = (
        Usage(),
        asyncio.Event(),
        asyncio.Event(),
        {"id": "resp_1", "status": "queued"},
    )

    async def answer(_request):
        arrived.set()
        await answers.wait()
        return web.json_response(stored)

    async def use(client):
        first = asyncio.ensure_future(ask(client, "ci-secret", "/v1/responses", background=True))
        await arrived.wait()
        if hangs_up:
            first.cancel()
            await asyncio.sleep(0.1)
        answers.set()
        await asyncio.wait([first])
        assert (await ask(client, "ci-secret")).status == 429
        stored.update(status="completed", usage=RESPONSES_USAGE)
        while usage.running["ci"]:
            await asyncio.sleep(0.05)

    through_the_proxy(use, answer, named_keys=str(file), ledger=Ledger(usage))
    assert (usage.totals["ci"]["output_tokens"], usage.totals["ci"]["requests"]) == (20, 1)


def test_a_key_at_its_limit_gets_a_429_until_a_request_ends_and_others_do_not(file):
    add("ci", limit=1)
    usage, arrived, release = Usage(), asyncio.Event(), asyncio.Event()

    async def answer(request):
        if (await request.json()).get("slow"):
            arrived.set()
            await release.wait()
        return web.json_response({})

    async def use(client):
        slow = asyncio.ensure_future(ask(client, "ci-secret", slow=True))
        await arrived.wait()
        refused = await ask(client, "ci-secret", "/v1/messages")
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert (await refused.json())["error"]["type"] == "rate_limit_error"
        assert (await ask(client, KEY)).status == 200
        release.set()
        assert [(await slow).status, (await ask(client, "ci-secret")).status] == [200, 200]

    through_the_proxy(use, answer, named_keys=str(file), ledger=Ledger(usage))
    assert usage.totals == {"ci": {"requests": 2, "limited": 1}, "default": {"requests": 1}}
    assert usage.running.total() == 0


@pytest.mark.parametrize("path", STREAMS)
def test_each_apis_tokens_are_counted_alike_and_outlast_a_restart(file, path, tmp_path):
    add("ci")
    usage = Usage(tmp_path / "usage.json")

    async def use(client):
        return await (await ask(client, "ci-secret", path, stream=True)).text()

    through_the_proxy(use, streaming(STREAMS[path]), named_keys=str(file), ledger=Ledger(usage))
    usage.save()
    metrics = generate_latest(Usage(tmp_path / "usage.json")).decode()
    for kind, count in {"prompt": 100, "cached": 60, "output": 20, "reasoning": 5}.items():
        assert f'sglrig_key_tokens_total{{key="ci",kind="{kind}"}} {count}.0' in metrics


@pytest.mark.parametrize("asks", [False, True])
def test_a_chat_client_sees_the_usage_only_if_it_asked(asks):
    async def use(client):
        return await (await ask(client, KEY, stream=True, stream_options={"include_usage": asks})).text()

    text, (request,) = through_the_proxy(use, streaming(STREAMS[CHAT]))
    assert json.loads(asyncio.run(request.read()))["stream_options"] == {"include_usage": True}
    assert ("prompt_tokens" in text, text.endswith("[DONE]\n\n")) == (asks, True)


@pytest.mark.parametrize("last_read", [b"[DONE]", b"choices"], ids=["the end", "enough"])
def test_a_key_that_is_used_strictly_in_turn_never_meets_its_limit(file, last_read):
    async def lingering(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(events({"choices": [{}]}).encode())
        await asyncio.sleep(0.02)
        await response.write(b"data: [DONE]\n\n")
        await asyncio.sleep(0.6)
        return response

    async def use(client):
        answers = []
        for _ in range(4):
            answers.append(await ask(client, "ci-secret", stream=True))
            await answers[-1].content.readuntil(last_read)
        return [answer.status for answer in answers]

    add("ci", limit=1)
    assert through_the_proxy(use, lingering, named_keys=str(file))[0] == [200] * 4


@pytest.mark.parametrize("trickles", [False, True])
def test_an_upload_that_stalls_gives_its_slot_back(file, monkeypatch, trickles):
    async def use(client):
        reader, writer = await asyncio.open_connection(client.host, client.port)
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nx-api-key: ci-secret\r\n"
        writer.write(head.encode() + b"Content-Length: 9999\r\n\r\n{")
        answered = asyncio.ensure_future(reader.readline())
        while trickles and not (await asyncio.wait([answered], timeout=0.05))[0]:
            writer.write(b" ")
        statuses = (await answered).split()[1], (await ask(client, "ci-secret")).status
        writer.close()
        return statuses

    monkeypatch.setattr(upload, "UPLOAD_SILENCE_SECONDS", 0.2)
    add("ci", limit=1)
    assert through_the_proxy(use, named_keys=str(file))[0] == (b"408", 200)
