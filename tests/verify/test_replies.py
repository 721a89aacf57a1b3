"""A call's arguments count only where a client of that API reads them."""

import pytest

from sglrig.verify.replies import read_events, read_reply

PARIS = '{"city": "Paris"}'
USE = {"type": "tool_use", "id": "1", "name": "get_weather", "input": {}}
START = {"type": "content_block_start", "index": 0, "content_block": USE}


def delta(kind):
    return {"type": "content_block_delta", "index": 0, "delta": {"type": kind, "partial_json": PARIS}}


@pytest.mark.parametrize(
    ("block", "arguments"), [({"input": {"city": "Paris"}}, PARIS), ({"partial_json": PARIS}, "{}")]
)
def test_a_whole_message_has_them_in_input(block, arguments):
    assert read_reply("messages", {"content": [USE | block]}).calls[0].arguments == arguments


@pytest.mark.parametrize(
    ("events", "arguments"),
    [
        ([START, delta("input_json_delta")], PARIS),
        ([START, delta("other_delta")], "{}"),
        ([START | {"content_block": USE | {"partial_json": PARIS}}], "{}"),
    ],
)
def test_a_stream_has_them_in_its_deltas(events, arguments):
    assert read_events("messages", events).calls[0].arguments == arguments


@pytest.mark.parametrize(("key", "arguments"), [("arguments", PARIS), ("input", "")])
def test_a_function_call_has_them_in_arguments(key, arguments):
    item = {"type": "function_call", "name": "get_weather", "call_id": "1", key: PARIS}
    assert read_reply("responses", {"output": [item]}).calls[0].arguments == arguments


def test_text_counts_only_in_a_block_of_its_own_type():
    reply = read_reply("messages", {"content": [USE | {"text": "a", "thinking": "b"}]})
    assert (reply.content, reply.reasoning) == ("", "")
