"""The records of real SGLang's answers, under `sglrig run`, by the command that an owner types."""

import json
import uuid

import pytest

from sglrig_scripted.calls import written
from sglrig_scripted.markers import END_THINK
from sglrig_scripted.script import dictation
from tests.support.cli import sglrig
from tests.support.proxy import documents
from tests.support.stack import post
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    "responses": {"type": "function", "name": "weather", "parameters": SCHEMA},
    "messages": {"name": "weather", "input_schema": SCHEMA},
}
CALL = written([("weather", {"city": "Paris"})])
# What the model writes, its limit, and what is odd about that.
OUTPUTS = {
    "an answer": (f"Hm, well.{END_THINK}Yes.", 999, []),
    "a call": (f"Hm, well.{END_THINK}{CALL}", 999, []),
    "only a thought": (f"Hm, well.{END_THINK}", 999, ["empty"]),
    "a long thought": ("Hm. " * 20, 16, ["empty", "cut"]),
    "no thought": (f"{END_THINK}Yes.", 999, ["no-thought"]),
    "half a call": (f"Hm, well.{END_THINK}{CALL.partition('ris')[0]}", 999, ["half-call"]),
    "a call that is left open": (f"Hm, well.{END_THINK}{CALL.rpartition('</')[0]}", 999, ["repaired-call"]),
    "a call in the thought": (f"Hm, well.{CALL}", 999, ["repaired-call"]),
}


def ask(plan, api, text, limit=999, **fields):
    turns = text if isinstance(text, list) else [{"role": "user", "content": text}]
    body = (
        {"input": turns, "max_output_tokens": limit}
        if api == "responses"
        else {"messages": turns, "max_tokens": limit}
    )
    return post(plan, api, body | fields)


def recorded(plan, *answers):
    def listed():
        by_id = {one["id"]: one for one in json.loads(sglrig("requests", plan.file, "--last=20", "--json"))}
        found = [by_id.get(answer.headers["x-request-id"], {}) for answer in answers]
        return all(one.get("seconds") for one in found) and found

    return eventually(listed, seconds=20)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", TOOLS)
def test_each_odd_answer_is_named_alike_on_each_api(serving, api, stream):
    answers = [
        ask(serving, api, dictation(text, "output"), limit, stream=stream, tools=[TOOLS[api]])
        for text, limit, _ in OUTPUTS.values()
    ]
    records = recorded(serving, *answers)
    expected = {name: odd for name, (*_, odd) in OUTPUTS.items()}
    if api == "responses" or (api == "messages" and not stream):  # these leave half a call out
        expected["half a call"] = ["empty", "half-call"]
    assert dict(zip(OUTPUTS, (one["odd"] for one in records), strict=True)) == expected
    assert [one["finish_reason"] for one in records[:4]] == ["stop", "tool_calls", "stop", "length"]
    assert {
        (one["api"], one["thinking"], one["worker"], bool(one["first_token_seconds"])) for one in records
    } == {(api, True, "decode-0", stream)}
    assert [answer.text for answer in answers if "sglrig {" in answer.text] == []
    first = documents(answers[0].text)[0] if stream else answers[0].json()
    named = (first.get("response") or first.get("message") or first)["id"]
    assert json.loads(sglrig("requests", serving.file, named, "--json")) == records[:1]


def test_a_record_says_which_setting_decided_the_thinking(serving):
    answers = [
        ask(serving, "chat", "Hi"),
        ask(serving, "chat", "Hi", reasoning_effort="none"),
        ask(serving, "responses", "Hi", reasoning={"effort": "high"}),
        ask(serving, "messages", "Hi", thinking={"type": "disabled"}, output_config={"effort": "high"}),
    ]
    assert [
        (one["thinking"], one["thinking_set_by"], one["effort"]) for one in recorded(serving, *answers)
    ] == [
        (True, "default", None),
        (False, "reasoning_effort", "none"),
        (True, "reasoning.effort", "high"),
        (False, "thinking.type", None),
    ]


def test_a_system_prompt_that_changes_shows_as_a_miss(serving):
    turns, answers = [{"role": "user", "content": f"{uuid.uuid4()} {'word ' * 300}"}], []
    for system in ("It is Monday.", "It is Monday.", "It is Tuesday."):
        answers.append(ask(serving, "messages", turns, 4, system=system, thinking={"type": "disabled"}))
        turns = [*turns, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
    assert ["cache-miss" in one["odd"] for one in recorded(serving, *answers)] == [False, False, True]


def test_one_command_explains_an_empty_answer_whose_text_is_not_kept(serving):
    (record,) = recorded(serving, ask(serving, "chat", "Hi", 8))
    why = "it reached the client's limit of 8 tokens after 8 tokens of thought, before any answer"
    assert (
        why
        in sglrig("requests", serving.file, "--since", "2h", "--odd", "--key", "anonymous").splitlines()[-1]
    )
    assert why in sglrig("requests", serving.file, record["id"])
    assert "keep_text" in sglrig("prompt", serving.file, record["id"], expect=2)
    assert "no record of the request" in sglrig("requests", serving.file, "req-0", expect=2)
    assert "not a time" in sglrig("requests", serving.file, "--since", "soon", expect=2)
