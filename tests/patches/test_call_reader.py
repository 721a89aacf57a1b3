"""The call reader alone. It is quick, so it gets many more examples than the releases do."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sglrig.series.cases import BASH_SCHEMA
from sglrig_chat.call_formats import DSML, QWEN
from sglrig_chat.calls import CallReader
from sglrig_chat.cut_off import _ends_inside_a_call
from sglrig_chat.values import as_declared, declared_types, is_json_object
from tests.support.damage import damaged
from tests.support.outputs import D, arguments, outputs, written

FORMS = {"0731": DSML, "qwen": QWEN}
each_model = pytest.mark.parametrize("model", FORMS)


def read(model, text, size=None):
    reader, size = CallReader(FORMS[model], {"bash": BASH_SCHEMA}), size or len(text) or 1
    steps = [reader.feed(text[at : at + size]) for at in range(0, len(text), size)] + [reader.feed("", True)]
    calls = {}
    for piece in (piece for _, pieces in steps for piece in pieces):
        calls[piece.index] = calls.get(piece.index, "") + piece.arguments
    return "".join(prose for prose, _ in steps), list(calls.values()), reader.cut_off


@each_model
@settings(max_examples=300)
@given(st.data(), st.integers(1, 9))
def test_the_size_of_the_pieces_changes_nothing(model, data, size):
    text = data.draw(outputs(model))
    assert read(model, text, size) == read(model, text)


@each_model
@given(arguments)
def test_a_call_cut_at_any_point_is_whole_or_does_not_parse(model, call):
    text = written(model, [call])
    for length in range(len(text) + 1):
        _, calls, cut_off = read(model, text[:length])
        assert _ends_inside_a_call(text[:length], FORMS[model], False, {"bash": BASH_SCHEMA}) == cut_off
        for found in calls:
            assert is_json_object(found) != cut_off
            assert cut_off or json.loads(found) == call


@each_model
def test_a_damaged_call_is_whole_and_right_or_cannot_run(model):
    for seed in range(2000):
        one = damaged(model, Random(seed))
        prose, calls, cut_off = read(model, one.output)
        runnable = [json.loads(call) for call in calls if is_json_object(call)]
        assert runnable == one.calls[: len(runnable)], (seed, one.how)
        assert cut_off or len(runnable) == len(one.calls), (seed, one.how)
        assert prose.strip() == "", (seed, one.how)
        if seed % 10 == 0:
            assert read(model, one.output, 3) == (prose, calls, cut_off), (seed, one.how)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (f'<{D}invoke name="bash"/>', "{}"),
        (f'<{D}invoke name="bash">\n{{"timeout": 5}}\n</{D}invoke>', '{"timeout": 5}'),
        (
            f'<{D}invoke name="bash"><{D}parameter name="timeout">5</{D}parameter></{D}invoke>',
            '{"timeout": 5}',
        ),
    ],
)
def test_v4s_other_ways_to_write_a_call(body, wanted):
    assert read("0731", f"<{D}tool_calls>\n{body}\n</{D}tool_calls>") == ("", [wanted], False)


@each_model
def test_a_long_argument_is_sent_while_it_is_written(model):
    reader, text = CallReader(FORMS[model]), written(model, [{"command": "x" * 1000}])
    sent = [piece.arguments for character in text[:900] for piece in reader.feed(character)[1]]
    assert "".join(sent).count("x") > 500


@pytest.mark.parametrize(
    "text",
    [
        "a <tool_call> b",
        "<tool_call><function=bash> is how",
        "1 < 2 <\n",
        "<table>\n</table>\n",
        "<tools>\n<tool>\n<ol>",
    ],
)
def test_a_tag_that_opens_no_call_is_prose(text):
    assert read("qwen", text, 1) == (text, [], False)


@pytest.mark.parametrize(
    ("schema", "text", "wanted"),
    [
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "maybe", "maybe"),
        ({"type": "integer"}, "12345678901234567890123", 12345678901234567890123),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"anyOf": [{"type": "string"}, {"type": "number"}]}, "12", 12),
        ({"$ref": "#/$defs/point"}, "{'x': 1}", {"x": 1}),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "array"}, "[1, 2", "[1, 2"),
    ],
)
def test_the_schema_types_a_value(schema, text, wanted):
    types = declared_types({"properties": {"p": schema}, "$defs": {"point": {"type": "object"}}})
    assert json.loads(as_declared(text, types["p"])) == wanted
