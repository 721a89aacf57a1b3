"""The record of each request, from the real proxy to the real database."""

import asyncio
import json
import random
import resource
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest
from aiohttp import web
from prometheus_client import generate_latest

from sglrig.agent import records
from sglrig.agent.canary.odd_shares import jumps
from sglrig.agent.records import RecordFilter, RecordsFile
from sglrig.agent.router import OWN_CLIENT, PROBE, Retention, database
from sglrig.agent.router.ledger import Ledger
from sglrig.agent.router.rates import Rates
from sglrig.agent.router.record import ROUTER_STOPPED, Record, without_quotes
from sglrig.agent.router.recorder import Recorder
from sglrig.agent.router.usage import Usage
from tests.support.proxy import BEARER, events, streaming, through_the_proxy

CHAT, DAY, SECRET = "/v1/chat/completions", 86400, "the-plans-for-monday"
USUAL = Retention(30 * DAY, 0, 10**9)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "requests.db"


def found(path, **wanted):
    return records.find_records(RecordsFile(str(path), DAY), RecordFilter(**wanted))


def served(path, use, answer=None, retention=USUAL, usage=None):
    recorder = Recorder(path, retention)

    async def and_flush(client):
        result = await use(client)
        await asyncio.sleep(0.02)
        await recorder.flush()
        return result

    return through_the_proxy(and_flush, answer, ledger=Ledger(usage or Usage(), recorder))[0]


def asking(headers=None, **body):
    async def use(client):
        answer = await client.post(CHAT, headers=BEARER | (headers or {}), json={"model": "m"} | body)
        return answer, await answer.text()

    return use


def replying(content="Hi", finish="stop", remarks=None, usage=None, **message):
    async def answer(_):
        choice = {"message": {"content": content} | message, "finish_reason": finish}
        document = {"id": "body-id", "choices": [choice], "usage": usage or {"prompt_tokens": 9}}
        return web.json_response(document, headers={"x-sglrig-remarks": json.dumps(remarks or {})})

    return answer


def written(path, rows, texts=(), retention=USUAL):
    with database.opened(path) as opened:
        database.insert(opened, map(database.as_row, rows), texts)
        database.trim(opened, retention)


def old(age, **fields):
    return Record(int((time.time() - age) * 1e6), "an-id", "chat", **{"seconds": 1} | fields)


def test_either_id_finds_a_request_and_no_text_is_kept(path):
    remarks = {"thinking": False, "thinking_set_by": "reasoning_effort", "effort": "none"}
    answer, _ = served(
        path, asking({"User-Agent": "an-agent/1"}, messages=SECRET), replying(SECRET, remarks=remarks)
    )
    (record,) = found(path, id=answer.headers["x-request-id"])
    assert (found(path, id="body-id"), found(path, id="other")) == ([record], [])
    assert (record.key, record.client, record.model, record.status) == ("default", "an-agent/1", "m", 200)
    assert (record.thinking, record.thinking_set_by, record.odd) == (False, "reasoning_effort", [])
    assert "x-sglrig-remarks" not in answer.headers
    assert (SECRET.encode() in path.read_bytes(), path.stat().st_mode & 0o777) == (False, 0o600)
    assert records.kept_texts(RecordsFile(str(path), DAY), record.number) == {}


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (f"Tool '{SECRET}' not found in tools list.", "Tool ... not found in tools list."),
        (f"Failed to compile regex grammar: {SECRET}", "Failed to compile regex grammar"),
        (f"n is \"it's {SECRET}", "n is ..."),
        (
            f"1 validation error:\n {{'loc': ('body', 'temperature'), 'msg': 'No', 'input': '{SECRET}'}}",
            "1 validation error in temperature",
        ),
        ("The input (7 tokens) is longer than the model's context length (6 tokens).",) * 2,
    ],
)
def test_an_error_is_kept_without_what_it_quotes(path, error, kept):
    async def refusing(_):
        return web.json_response({"error": {"message": error}}, status=400)

    served(path, asking(), refusing)
    assert [(one.status, one.error) for one in found(path)] == [(400, kept)]
    assert without_quotes(error) == kept


def test_a_streams_remarks_reach_the_record_and_not_the_client(path):
    call = {
        "choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "{}"}}]}}]
    }
    end = events({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}) + "data: [DONE]\n\n"
    _, text = served(
        path, asking(stream=True), streaming(events(call) + ': sglrig {"repaired_call": true}\n\n' + end)
    )
    (record,) = found(path)
    assert (text, record.odd) == (events(call) + end, ["repaired-call"])
    assert 0 < record.first_token_seconds <= record.seconds


@pytest.mark.parametrize(
    ("later", "odd"),
    [
        ({"cached": 1900}, []),
        ({"cached": 100}, ["cache-miss"]),
        ({"conversation": "another"}, []),
        ({"tokens": 500}, []),  # it has compacted
        ({"turns": 1}, []),  # it begins again, with another system prompt
    ],
)
def test_a_miss_is_a_later_turn_that_does_not_find_the_one_before(path, later, odd):
    def turn(conversation="one", turns=3, tokens=3000, cached=0):
        usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}
        return replying(remarks={"conversation": conversation, "turns": turns}, usage=usage)

    answers = iter([turn(turns=1, tokens=2000), turn(**later)])

    async def twice(client):
        for _ in range(2):
            await asking()(client)

    served(path, twice, lambda request: next(answers)(request))
    assert [one.odd for one in found(path)] == [[], odd]


def test_a_request_shows_while_it_runs_and_as_abandoned_once_its_client_has_left(path):
    recorder, arrived = Recorder(path, USUAL), asyncio.Event()

    async def hanging(_):
        arrived.set()
        await asyncio.Event().wait()

    async def use(client):
        asked = asyncio.ensure_future(asking()(client))
        await arrived.wait()
        await recorder.flush()
        running = found(path)
        asked.cancel()
        await asyncio.sleep(0.1)
        await recorder.flush()
        return running

    (running,), _ = through_the_proxy(use, hanging, ledger=Ledger(Usage(), recorder))
    assert (running.seconds, running.model) == (None, "m")
    assert [(one.status, one.odd) for one in found(path)] == [(499, ["abandoned"])]


def test_the_next_router_says_what_became_of_a_killed_ones_requests(path):
    written(path, [old(5, seconds=None)])
    asyncio.run(Recorder(path, USUAL).flush())
    assert found(path)[0].error == ROUTER_STOPPED


def test_only_clients_count_towards_the_odd_shares_and_the_canary_counts_apart(path):
    async def use(client):
        for headers, body in (
            ({}, {}),
            ({"x-request-id": PROBE}, {}),
            ({"User-Agent": OWN_CLIENT}, {}),
            ({}, {"ignore_eos": True}),
        ):
            await asking(headers, **body)(client)

    served(path, use, replying("", "length"), usage=(usage := Usage()))
    metrics = generate_latest(usage).decode()
    for line in (
        'odd_answers_total{kind="empty"} 1.0',
        'odd_answers_total{kind="half-call"} 0.0',
        "sglrig_answers_total 1.0",
    ):
        assert line in metrics
    assert {name: counts["requests"] for name, counts in usage.totals.items()} == {
        "default": 3,
        "(canary)": 1,
    }
    assert [one.odd for one in found(path)] == [["empty", "cut"], ["empty", "cut"], []]


def test_a_scan_without_a_key_cannot_push_the_records_out(path):
    async def use(client):
        for _ in range(20):
            await client.post(CHAT, json={})

    served(path, use)
    assert 1 <= len(found(path)) < 5


def test_text_is_kept_for_its_time_and_then_leaves_no_trace(path):
    served(path, asking(messages=SECRET), replying("The answer"), Retention(DAY, DAY, 10**9))
    (record,), size = found(path), path.stat().st_size
    texts = records.kept_texts(RecordsFile(str(path), DAY), record.number)
    assert (json.loads(texts["request"])["messages"], json.loads(texts["reply"])["content"]) == (
        SECRET,
        "The answer",
    )
    with closing(sqlite3.connect(path)) as opened:
        (packed,) = opened.execute("SELECT zlib FROM texts WHERE part = 'request'").fetchone()
    assert packed in path.read_bytes()
    assert records.kept_texts(RecordsFile(str(path), 0), record.number) == {}  # as on a stopped host
    assert (packed in path.read_bytes(), found(path), path.stat().st_size) == (False, [record], size)


def test_records_past_their_age_go(path):
    written(path, [old(31 * DAY), kept := old(29 * DAY)])
    assert found(path) == [kept]


def test_past_its_size_the_file_loses_its_oldest_texts_and_then_its_oldest_records(path):
    small, noise = Retention(DAY, DAY, 10**6), random.Random(0).randbytes(100_000)
    rows = [old(1000 - at) for at in range(30)]
    written(path, rows, [(one.number, "request", noise) for one in rows], small)
    kept = [bool(records.kept_texts(RecordsFile(str(path), DAY), one.number)) for one in rows]
    assert (len(found(path)), kept[-8:], kept[:20]) == (30, [True] * 8, [False] * 20)
    written(path, many := [old(500 - at / 100, client="x" * 200) for at in range(8000)], retention=small)
    assert path.stat().st_size <= small.size
    assert (found(path, last=1), 2000 < len(found(path, last=8000)) < 8000) == (many[-1:], True)


@contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_without_room_fails_no_request_and_loses_no_record(path, monkeypatch):
    recorder, write = Recorder(path, USUAL), Recorder._write

    async def use(client):
        with monkeypatch.context() as patched:
            patched.setattr(Recorder, "_write", no_room()(write))
            await recorder.flush()
            status, fault = (await asking()(client))[0].status, recorder.fault
        await recorder.flush()
        return status, fault

    status, fault = through_the_proxy(use, replying(), ledger=Ledger(Usage(), recorder))[0]
    assert (status, "are not being recorded" in fault, recorder.fault, len(found(path))) == (200, True, "", 1)


@pytest.mark.parametrize("fault", ["not a database", "newer sglrig"])
def test_a_file_that_cannot_be_read_stays_as_it_is(path, fault):
    with closing(sqlite3.connect(path)) as opened:
        opened.execute("PRAGMA user_version = 2")
    path.write_bytes(stored := path.read_bytes() if "newer" in fault else b"x" * 4096)
    assert (served(path, asking(), replying())[0].status, path.read_bytes()) == (200, stored)
    with pytest.raises(OSError, match=fault):
        found(path)


def test_a_period_is_summed_by_key_and_model(path):
    rows = [
        old(100 + at, key="ci", model=model, status=status, error=error, output_tokens=5)
        for at, (model, status, error) in enumerate(
            [("a", 200, None), ("a", 400, "no"), ("b", 200, None), (None, 429, "limit")]
        )
    ]
    written(path, [*rows, old(8 * DAY, key="ci", model="a", status=200)])
    used = records.usage_since(RecordsFile(str(path), 0), time.time() - 7 * DAY)
    assert [(one.model, one.requests, one.limited, one.errors) for one in used] == [
        (None, 0, 1, 0),
        ("a", 2, 0, 1),
        ("b", 1, 0, 0),
    ]
    assert (used[1].output_tokens, used[1].last_used) == (10, rows[0].time)


@pytest.mark.parametrize(
    ("before", "now", "earlier", "has_jumped"),
    [
        (1, 30, {}, True),
        (20, 30, {}, False),
        (0, 4, {}, False),
        (30, 30, {"empty": 0.01}, True),
        (1, 5, {"empty": 0.01}, False),
    ],
)
def test_a_share_has_jumped_when_it_is_large_and_three_times_the_usual(
    path, before, now, earlier, has_jumped
):
    def hundred(age, empty):
        return [old(age + at, finish_reason="stop", odd=["empty"] * (at < empty)) for at in range(100)]

    written(path, hundred(5000, before) + hundred(1, now))
    assert [one.service for one in jumps(path, earlier)[0]] == ["empty"] * has_jumped


def test_a_header_that_is_no_text_does_not_stop_the_recording(path):
    async def use(client):
        reader, writer = await asyncio.open_connection(client.host, client.port)
        writer.write(
            f"POST {CHAT} HTTP/1.1\r\nHost: a\r\n".encode() + b"Origin: \xff\r\nUser-Agent: \xfe\r\n\r\n"
        )
        await reader.readline()
        writer.close()

    served(path, use)
    assert [(one.status, one.client) for one in found(path)] == [(403, "?")]


def test_the_rates_are_those_of_the_clients_last_answers(path):
    usage = Usage()
    counts = {"prompt_tokens": 1000, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 900}}
    served(path, asking(), replying(remarks={"drafted": [30, 10]}, usage=counts), usage=usage)
    served(
        path, asking(), replying(remarks={"drafted": [10, 10]}, usage={"prompt_tokens": 1000}), usage=usage
    )
    served(path, asking({"User-Agent": OWN_CLIENT}), replying(usage=counts), usage=usage)
    assert usage.recent.rates() == [Rates("m", 2, cached_share=0.45, draft_steps=20, tokens_per_step=2)]
