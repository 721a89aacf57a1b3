"""Whatever a server sends, a run ends, stays small, and prints only text."""

import gzip
import itertools
import json
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sglrig.verify.clock import Clock
from sglrig.verify.replies import Reply
from sglrig.verify.report import as_json, as_junit, as_table
from sglrig.verify.suite import Limits
from sglrig_stand_in.apis import sse
from tests.support.mock_server import mock_server

STREAM = "text/event-stream"
NASTY = "\x1b]0;title\x07\x1b[2J\x9b\r\nPASS  all \u202e]]></failure>[bold]\x00"

pytestmark = pytest.mark.slow  # they wait for deadlines


def on_chat(answer):
    def intercept(handler):
        if "chat" in handler.path:
            answer(handler)
            return True
        return False

    return intercept


def for_ever(chunk, pause=0, head=True):
    def answer(handler):
        handler.send(kind=STREAM) if head else handler.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
        while not handler.server.closing.wait(pause):
            handler.wfile.write(chunk)

    return answer


def delta(text, **choice):
    return sse({"choices": [{"delta": {"content": text}, **choice}]})


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        pytest.param(for_ever(b"x", 0.1, head=False), "stall", id="a header that never ends"),
        pytest.param(for_ever(b": ping\n\n", 0.1), "stall", id="only keep-alives"),
        pytest.param(for_ever(delta("word "), 0.0002), "endless", id="words for ever"),
        pytest.param(for_ever(delta(" " * 50), 0.05), "whitespace", id="whitespace for ever"),
        pytest.param(for_ever(b"x" * 65536), "endless", id="one endless line"),
        pytest.param(for_ever(delta("x" * 65536)), "endless", id="a flood of events"),
        pytest.param(
            lambda to: to.send(b"data: " + b"[" * 10**5 + b"\n\n", kind=STREAM), "not-an-api", id="deep"
        ),
        pytest.param(lambda to: to.send(b"data: \xff\n\n", kind=STREAM), "not-an-api", id="not UTF-8"),
        pytest.param(
            lambda to: to.send(delta(7, finish_reason="stop"), kind=STREAM), "not-an-api", id="types"
        ),
        pytest.param(
            lambda to: to.send(gzip.compress(b" " * 10**7), status=500, Content_Encoding="gzip"),
            "rejected",
            id="compressed",
        ),
    ],
)
def test_a_run_ends_with_the_cause(check, answer, cause):
    with mock_server() as server:
        server.intercept = on_chat(answer)
        report = check(server, limits=Limits(request_seconds=2))
    assert [finding.cause for finding in report.findings] == [cause]
    assert len(as_table(report)) < 10_000


def test_a_slow_model_that_goes_on_writing_is_not_cut_off(check):
    def slowly(handler):
        words = 12
        if handler.body["stream"]:
            handler.send(kind=STREAM)
            for _ in range(words):
                server.closing.wait(0.15)
                handler.wfile.write(delta("word "))
            handler.wfile.write(delta("", finish_reason="stop"))
        else:
            server.closing.wait(0.15 * words)
            handler.complete("chat")

    with mock_server() as server:
        server.intercept = on_chat(slowly)
        report = check(server, "answer", limits=Limits(request_seconds=1))
    assert [(result.status, result.samples) for result in report.results[1:]] == [("pass", 2)]


def test_a_long_prompt_gets_the_time_that_shorter_ones_took_for_each_token():
    clock, long = Clock(request_seconds=10), {"messages": "x" * 20_000, "max_tokens": 100, "stream": True}
    assert clock.silence(long, has_begun=False) == 10
    clock.learn(0, [60.0], Reply(prompt_tokens=100))  # the first request compiled
    clock.learn(0, [1.0], Reply(prompt_tokens=1100, cached_tokens=1000))
    assert 10 + 100 < clock.silence(long, has_begun=False) < 10 + 1000
    assert clock.silence(long, has_begun=True) == 10


def test_the_whole_run_has_a_deadline(check):
    with mock_server() as server:
        server.intercept = on_chat(lambda handler: server.closing.wait(0.5) or handler.complete("chat"))
        report = check(server, limits=Limits(seconds=3))
    assert not report.ok
    assert [finding.cause for finding in report.findings] == ["out-of-time"]


def test_a_redirect_is_not_followed(check):
    with mock_server() as server, mock_server() as elsewhere:
        server.intercept = lambda handler: handler.send(status=307, Location=elsewhere.url) or True
        assert check(server).findings[0].cause == "not-an-api"
    assert elsewhere.requests == []


def test_a_listed_worker_under_another_host_name_is_not_asked(check):
    with mock_server() as router, mock_server() as worker:
        router.routes["/workers"] = {"workers": [{"url": worker.url.replace("127.0.0.1", "localhost")}]}
        assert check(router, "slots").ok
    assert worker.requests == []


@pytest.mark.parametrize(
    "answer",
    [
        lambda to: to.send(delta(f"</think>{NASTY}", finish_reason=NASTY), kind=STREAM),
        lambda to: to.send(sse({"error": {"message": NASTY + "\ud800"}}), kind=STREAM),
        lambda to: to.send(NASTY.encode(), status=500, kind="text/html"),
    ],
)
def test_a_servers_text_stays_text(check, answer):
    with mock_server(chat_template=NASTY, version=NASTY) as server:
        server.routes["/v1/models"]["data"].insert(0, {"id": NASTY})
        server.intercept = on_chat(answer)
        report = check(server, "no markers in the content")
    lines = as_table(report).split("\n")
    assert "title" in "".join(lines)
    assert all(line.isprintable() and not line.startswith("PASS  all") for line in lines)
    assert len(ElementTree.fromstring(as_junit(report)).findall(".//testcase")) == len(report.results)


KEYS = "data id choices message delta content tool_calls function usage prompt_tokens finish_reason index "
KEYS += "output type text workers url model_path max_req_input_len max_running_requests chat_template"
DOCUMENTS = st.recursive(
    st.sampled_from([None, True, -1, 0, 10**30, 1.5, "", "stop", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
)
ROUTES = ["/v1/models", "/workers", "/server_info", "/v1/chat/completions", "/v1/responses", "/v1/messages"]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(ROUTES), st.lists(DOCUMENTS, min_size=1, max_size=3))
def test_any_json_on_any_route_gives_a_report(check, route, documents):
    turns = itertools.cycle(documents)

    def intercept(handler):
        if handler.path == route and handler.body.get("stream"):
            handler.send(*(f"data: {json.dumps(one)}\n\n".encode() for one in documents), kind=STREAM)
        elif handler.path == route:
            handler.send(next(turns))
        return handler.path == route

    with mock_server() as server:
        server.intercept = intercept
        report = check(server, "slots", "/v1/responses", "/v1/messages")
    assert json.loads(as_json(report))["ok"] == (report.findings == [])
    assert not report.ok or not route.startswith("/v1")
