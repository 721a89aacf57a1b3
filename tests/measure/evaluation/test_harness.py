"""`sglrig eval`, with the real sgl-eval, against a mock server that says what each test wants."""

import json

import pytest

from sglrig.measure.evaluation import questions
from tests.support.cli import sglrig
from tests.support.drills import drills_but
from tests.support.mock_server import mock_server

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}, "why": {"type": "string"}}}
CALL = {"tools": [{"name": "f", "parameters": SCHEMA}], "call": {"name": "f", "arguments": {"n": 1}}}
# What is expected, what the model says or calls, and the outcome.
GRADES = [
    ({"answer": "0.5"}, r"So \boxed{\frac{1}{2}}, of 7.", "right"),
    ({"answer": 42}, r"Not 42, but \boxed{41}", "wrong"),
    ({"answer": 1200}, "From 3 vans, 1,200.", "right"),
    ({"answer": 7}, "It has 7, no, 17.", "wrong"),
    ({"answer": 7}, "It is -7", "wrong"),
    ({"answer": "Paris"}, r"\boxed{\text{paris}}", "right"),
    ({"answer": "Paris"}, "Think of Rome.\nIt is paris.", "right"),
    ({"answer": "A"}, "It is a B.", "wrong"),
    ({"answer": 5}, None, "cut off"),
    (CALL, [("f", '{"why": "asked", "n": 1}')], "right"),
    (CALL, [("f", '{"n": 2}')], "wrong"),
    (CALL, [("f", '{"n": 1}')] * 2, "wrong"),
    (CALL, [("f", '{"n": "1"}')], "invalid call"),
    (CALL, [("f", '{"n": true}')], "invalid call"),
    (CALL, [("f", '{"n": 1')], "invalid call"),
    (CALL, [("g", '{"n": 1}')], "invalid call"),
    (CALL, "I would call f.", "no call"),
]


def answering(server, reply_to):
    def answer(handler):
        if handler.path != "/v1/chat/completions" or handler.body["max_tokens"] == 1:
            return False
        reply = reply_to(handler.body["messages"][0]["content"])
        if isinstance(reply, int):
            handler.send({"error": "the worker died"}, status=reply)
            return True
        calls = [
            {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments in (reply if isinstance(reply, list) else ())
        ]
        message = {"role": "assistant", "content": None if calls else reply, "tool_calls": calls}
        handler.send({"choices": [{"message": message, "finish_reason": "stop" if reply else "length"}]})
        return True

    server.intercept = answer


def saved(folder):
    (path,) = folder.glob("*.json")
    return path, json.loads(path.read_text())


def test_each_kind_of_answer_gets_its_grade(tmp_path):
    own = [{"question": str(at)} | expected for at, (expected, _, _) in enumerate(GRADES)]
    (tmp_path / "own").write_text(json.dumps(own))
    with mock_server() as server:
        answering(server, lambda text: GRADES[int(text.split()[0])][1])
        sglrig("eval", server.url, "--tasks", "file", "--questions", tmp_path / "own", "--out", tmp_path)
    assert [one["outcome"] for one in saved(tmp_path)[1]["answers"]] == [outcome for _, _, outcome in GRADES]


def test_a_loss_in_one_task_is_named_and_the_key_is_sent(tmp_path, monkeypatch):
    monkeypatch.setenv("SGLRIG_API_KEY", "s3cret-key")
    known = {one.text: one.answer for one in questions.reasoning(12)}
    known |= {
        one.text: [(one.call["name"], json.dumps(one.call["arguments"]))] for one in questions.tool_calls(12)
    }

    def sound(text):
        locker = text.rpartition("code of the ")[2].removesuffix("?")
        return known.get(text) or text.partition(f"{locker} is ")[2][:6]

    with mock_server(key="s3cret-key") as server:
        answering(server, sound)
        said = sglrig("eval", server.url, "--samples", "12", "--out", tmp_path)
        assert ("36 of 36" in said, "90% to 100%" in said, "recall at 32,765" in said) == (True,) * 3, said
        answering(server, lambda text: "No." if "one call" in text else sound(text))
        said = sglrig("eval", server.url, "--against", saved(tmp_path)[0], expect=1)
    assert "worse than chance explains: tools, all" in said
    assert "12 no call" in said


@pytest.mark.parametrize("status", drills_but([400, 503], 503))
def test_a_request_that_fails_gives_no_score(tmp_path, status):
    with mock_server() as server:
        answering(server, lambda text: status if "jar" in text else "1")
        said = sglrig("eval", server.url, "--tasks", "reasoning", "--out", tmp_path, expect=1)
    assert ("the worker died" in said, list(tmp_path.iterdir())) == (True, [])
