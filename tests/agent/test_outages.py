"""What a client gets while its workers are down or its request waits, in smg's own words."""

import asyncio
import json
import time
from itertools import chain, repeat

import pytest
from aiohttp import web

from sglrig.agent.router import PROBE, outages, stream
from sglrig.agent.router.outages import Outages
from sglrig_chat.middleware import STOPPING
from tests.support.proxy import BEARER, documents, events, streaming, through_the_proxy

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"


def smgs(status, code, message=""):
    return web.json_response(
        {"error": {"message": message}}, status=status, headers={"X-SMG-Error-Code": code}
    )


def down():
    return smgs(503, "no_available_workers", "No available prefill workers (all circuits open or unhealthy)")


def lost(worker):
    return smgs(500, "call_upstream_connection_failed", f"error sending request for url ({worker}{CHAT})")


def in_turn(*answers):
    each = chain(answers, repeat(answers[-1]))

    async def answer(_):
        return next(each)()

    return answer


def fine():
    return web.json_response({})


def post(answer, held=None, path=CHAT, headers=None, **body):
    async def use(client):
        response = await client.post(path, headers=BEARER | (headers or {}), json={"model": "m"} | body)
        return response, await response.text()

    (response, text), reached = through_the_proxy(use, answer, models=["m"], outages=held or Outages())
    return response, text, len(reached)


def canary_says(tmp_path, **report):
    (file := tmp_path / "last.json").write_text(
        json.dumps({"format": 1, "outages": {}, "frozen_since": {}} | report)
    )
    return str(file)


@pytest.mark.parametrize("outage", [down, lambda: smgs(404, "model_not_found")], ids=["down", "loading"])
def test_a_request_is_held_through_an_outage_unless_its_model_is_unknown(outage):
    response, _, attempts = post(in_turn(outage, outage, fine), Outages(60))
    assert (response.status, attempts) == (200, 3)
    response, text, attempts = post(in_turn(outage), Outages(60), model="other")
    assert (response.status, attempts, "has the model m" in text) == (404, 1, True)


def test_a_workers_own_error_is_not_sent_again():
    response, _, attempts = post(in_turn(lambda: smgs(500, "decode_internal_error"), fine), Outages(60))
    assert (response.status, attempts) == (500, 1)


@pytest.mark.parametrize(("path", "wait"), [(CHAT, 200), (MESSAGES, 60)])
def test_past_the_hold_a_client_learns_since_when_and_for_how_long(tmp_path, path, wait):
    outage = {"since": 1798750000, "ready_at": time.time() + 200, "restarts": True}
    response, text, _ = post(in_turn(down), Outages(0.1, canary_says(tmp_path, outages={"m": outage})), path)
    assert (response.status, int(response.headers["Retry-After"])) == (503, pytest.approx(wait, abs=10))
    assert "The server is restarting, since 2026-12-31 20:46:40 UTC" in text


def test_a_worker_that_nothing_restarts_is_not_called_restarting(tmp_path):
    file = canary_says(tmp_path, outages={"m": {"since": 0, "ready_at": 0, "restarts": False}})
    assert "none is starting" in post(in_turn(down), Outages(0, file))[1]


def test_neither_the_canary_nor_a_router_that_stops_holds_on():
    (stopping := Outages(50)).stop_holding()
    assert (
        post(in_turn(down), stopping)[2]
        == post(in_turn(down), Outages(50), headers={"x-request-id": PROBE})[2]
        == 1
    )


def with_a_worker(held, script, requests=1):
    """Returns each status, and the number of attempts. `script` gets the worker's server and its URL."""

    async def use(client):
        connections = []
        async with await asyncio.start_server(
            lambda _, writer: connections.append(writer), "127.0.0.1"
        ) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            watching = asyncio.ensure_future(held.watch(url))
            await asyncio.sleep(0.05)

            async def die():
                server.close()
                connections.pop().close()
                await asyncio.sleep(0.05)

            answers.append(await script(url, die))
            statuses = [(await client.post(CHAT, headers=BEARER, json={})).status for _ in range(requests)]
            watching.cancel()
            for one in connections:
                one.close()
        return statuses

    answers = []
    statuses, reached = through_the_proxy(use, lambda request: answers[0](request), outages=held)
    return statuses, len(reached)


def test_a_request_for_a_worker_that_was_dead_already_goes_to_the_other(monkeypatch):
    async def script(url, die):
        await die()
        return in_turn(*[lambda: lost(url)] * 3, fine)

    monkeypatch.setattr(outages, "CRASH_SECONDS", 0)
    assert with_a_worker(Outages(), script) == ([200], 4)


@pytest.mark.parametrize(("frozen_for", "expected"), [(None, ([502], 1)), (20, ([200], 2))])
def test_one_that_a_worker_had_taken_up_fails_unless_that_was_frozen(
    monkeypatch, tmp_path, frozen_for, expected
):
    async def script(url, _):
        canary_says(tmp_path, frozen_since={url: time.time() - frozen_for} if frozen_for else {})
        return in_turn(lambda: lost(url), fine)

    monkeypatch.setattr(outages, "CRASH_SECONDS", 0)
    assert with_a_worker(Outages(0, str(tmp_path / "last.json")), script) == expected


@pytest.mark.parametrize(("between", "expected"), [([], ([400] * 3, 2)), ([fine], ([200, 200, 200], 5))])
def test_a_request_of_which_two_workers_have_died_reaches_no_third_unless_one_answered_it(
    monkeypatch, between, expected
):
    async def script(url, _):
        return in_turn(lambda: lost(url), *between, lambda: lost(url), fine)

    monkeypatch.setattr(outages, "_NOTICE_SECONDS", 0)  # the one worker stands for two
    assert with_a_worker(Outages(60), script, requests=3) == expected


def test_a_request_that_a_stopping_worker_turns_away_goes_to_the_other():
    response, _, attempts = post(in_turn(lambda: web.json_response({"message": STOPPING}, status=503), fine))
    assert (response.status, attempts) == (200, 2)


def after_a_wait(answer):
    async def waiting(request):
        await asyncio.sleep(0.2)
        return await answer(request)

    return waiting


@pytest.mark.parametrize(("path", "ping"), [(CHAT, ": keep-alive\n\n"), (MESSAGES, events({"type": "ping"}))])
def test_a_stream_in_a_queue_is_kept_alive_and_then_arrives_whole(monkeypatch, path, ping):
    monkeypatch.setattr(stream, "QUIET_SECONDS", 0.05)
    whole = events({"type": "message_stop"}) + "data: [DONE]\n\n"
    response, text, _ = post(after_a_wait(streaming(whole)), path=path, stream=True)
    assert (text.startswith(ping * 2), text.replace(ping, "")) == (True, whole)
    assert (response.content_type, "x-request-id" in response.headers) == ("text/event-stream", True)


def test_an_error_after_a_keep_alive_is_the_streams_last_event(monkeypatch):
    monkeypatch.setattr(stream, "QUIET_SECONDS", 0.05)
    answer = after_a_wait(in_turn(lambda: web.json_response({"error": "No such field"}, status=400)))
    assert documents(post(answer, stream=True)[1])[-1]["error"]["message"] == "No such field"
    assert (
        post(answer)[0].status
        == post(answer, stream=True, headers={"originator": "codex_exec"})[0].status
        == 400
    )
