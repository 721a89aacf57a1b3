"""The smoke test, against servers that look healthy and are wrong."""

import pytest

from sglrig.base.errors import Failed
from sglrig.verify.checks import SMOKE_TEST
from sglrig.verify.endpoint import Address, Endpoint, Expected
from sglrig.verify.smoke_test import smoke_test
from sglrig_stand_in.apis import sse
from tests.support.mock_server import mock_server


def test_no_check_in_the_smoke_test_depends_on_a_rate():
    assert [check.name for check in SMOKE_TEST if check.sampled] == []


@pytest.mark.parametrize("fault", [None, "declines"])
def test_a_sound_server_passes_even_if_its_model_prefers_words(fault, capsys):
    with mock_server(fault) as server:
        smoke_test(Endpoint(Address(server.url)))
    assert capsys.readouterr().out.count("PASS") == len(SMOKE_TEST)


@pytest.mark.parametrize(
    ("fault", "symptom", "cause"),
    [
        ("empty engine", "the answer is empty", "the engine or the weights"),
        ("off by default", "the reply has no reasoning", "thinking is never turned on"),
        ("leaks", "holds the marker </think>", "the reasoning parser"),
        ("never closes", "only repeats a thought", "without closing its thought"),
        ("no tool parser", "holds the marker ｜DSML｜", "the tool call parser"),
        ("drops tools", "no longer with tools", "does not act on"),
        ("drops effort", "prompt tokens: low", "drops the effort"),
    ],
)
def test_a_silent_fault_fails_the_smoke_test_with_its_cause(fault, symptom, cause):
    with mock_server(fault) as server, pytest.raises(Failed) as caught:
        smoke_test(Endpoint(Address(server.url)))
    failed, diagnosis, *_ = caught.value.problems
    assert symptom in failed.evidence
    assert cause in diagnosis.message
    assert "curl " in diagnosis.help


def test_each_long_reply_is_asked_for_once_in_each_mode():
    with mock_server() as server:
        smoke_test(Endpoint(Address(server.url)))
    long = [("tools" in body, body["stream"]) for body in server.bodies() if body["max_tokens"] > 128]
    assert sorted(long) == [(False, False), (False, True), (True, False), (True, True)]


def test_a_model_that_does_not_think_is_asked_for_a_few_tokens():
    with mock_server("off by default", speculative_algorithm=None) as server:
        smoke_test(Endpoint(Address(server.url), Expected(thinks=None, calls_tools=False)))
    assert sorted(body["max_tokens"] for body in server.bodies()) == [1, 1, 8, 8]


def test_reasoning_in_a_reply_makes_the_thinking_checks_apply(capsys):
    with mock_server() as server:
        smoke_test(Endpoint(Address(server.url), Expected(thinks=None)))
    assert "PASS  thinking with tools" in capsys.readouterr().out


@pytest.mark.parametrize("expected", [Expected(thinks=None), Expected(thinking_switch=False)])
def test_an_answer_that_lands_in_the_reasoning_fails_the_first_time(expected):
    def swallows_without_thinking(handler):
        if handler.body.get("reasoning_effort") != "none":
            return False
        delta = {"delta": {"reasoning_content": "Paris."}, "finish_reason": "stop"}
        handler.send(sse({"choices": [delta]}), kind="text/event-stream")
        return True

    with mock_server() as server:
        server.intercept = swallows_without_thinking
        with pytest.raises(Failed) as caught:
            smoke_test(Endpoint(Address(server.url), expected))
    assert "off by reasoning_effort: streamed: the answer is empty" in caught.value.problems[0].evidence
    assert sum(body.get("reasoning_effort") == "none" for body in server.bodies()) == 1
