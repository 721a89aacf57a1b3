"""The call reader alone. It is quick, so it gets many more examples than the releases do."""

import json
from dataclasses import replace
from random import Random
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sglrig.series.cases import BASH_SCHEMA
from sglrig_chat.call_formats import DSML, QWEN
from sglrig_chat.calls import CallReader
from sglrig_chat.cut_off import _state_of_its_calls
from sglrig_chat.exchange import Offer
from sglrig_chat.values import as_declared, declared_types, is_json_object, leads_only_to_itself
from tests.support.damage import damaged
from tests.support.outputs import D, arguments, outputs, written

FORMS = {"0731": DSML, "qwen": QWEN}
BASH = Offer({"bash": BASH_SCHEMA})
each_model = pytest.mark.parametrize("model", FORMS)


def read(model, text, size=None, offer=BASH):
    reader, size = CallReader(FORMS[model], offer), size or len(text) or 1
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
        assert _state_of_its_calls(text[:length], FORMS[model], False, BASH)[0] == cut_off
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
    reader, text = CallReader(FORMS[model], BASH), written(model, [{"command": "x" * 1000}])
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
        ({"type": ["string", "null"]}, '"quoted"', '"quoted"'),
    ],
)
def test_the_schema_types_a_value(schema, text, wanted):
    types = declared_types({"properties": {"p": schema}, "$defs": {"point": {"type": "object"}}})
    assert json.loads(as_declared(text, types["p"])) == wanted


@each_model
@pytest.mark.parametrize(
    "frame",
    [
        "So:\n\n```xml\n{}\n```\nRun it?",
        "So: ```\n{}\n```",
        "~~~\n{}\n~~~\n",
        "````md\n```\n{}\n```\n````",
        "```md\n# Calls\n```xml\n{}\n```\n```",
        "1. So:\n   ```\n{}\n   ```\n2. Done.",
        "It is `{}`, you see.",
        "It is ``{}``.",
        "```xml\n{}",
        "```\n{}```",
    ],
)
@pytest.mark.parametrize("command", ["rm -r dist", "cat <<E\n```\nE"])
def test_a_call_inside_code_is_only_shown(model, frame, command):
    text = frame.format(written(model, [{"command": command}]).lstrip())
    assert read(model, text, 1) == read(model, text) == (text, [], False)


@pytest.mark.parametrize(
    "parameters",
    ["\nmake test<parameter=timeout>\n5\n</parameter>\n", "make test<parameter=timeout>5</parameter>"],
)
def test_qwens_missing_closer_swallows_no_parameter_on_the_same_line(parameters):
    text = f"<tool_call>\n<function=bash>\n<parameter=command>{parameters}</function>\n</tool_call>"
    assert read("qwen", text, 2) == ("", ['{"command": "make test", "timeout": 5}'], False)


@each_model
@pytest.mark.parametrize("margin", ["    ", "> "])
def test_an_indented_example_is_only_shown_and_the_call_after_it_runs(model, margin):
    text = "So:\n\n" + indent(written(model, [{"command": "rm x"}]).lstrip(), margin) + "\n\nNow for real."
    assert read(model, text + written(model, [{"command": "ls"}]), 2) == (text, ['{"command": "ls"}'], False)


@each_model
@pytest.mark.parametrize(
    "before",
    [
        "```sh\nmake\n```",
        "```sh\nmake",
        "```sh\nmake```",
        "A stray ` mark.",
        "Use ``` to fence.",
        "```\n<b>\n```",
        "Done.\n```",
    ],
)
def test_code_before_a_call_does_not_hide_it(model, before):
    call = {"command": "cat <<E\n```\n`a`\nE"}
    text = before + written(model, [call])
    assert read(model, text, 1) == read(model, text) == (before, [json.dumps(call)], False)


@each_model
def test_only_the_first_call_is_read_where_only_one_may_be(model):
    text = written(model, [{"command": "pwd"}, {"command": "id"}])
    for length in (len(text), len(text) - 40):
        assert read(model, text[:length], 3, replace(BASH, one_call=True)) == (
            "",
            ['{"command": "pwd"}'],
            False,
        )


def streamed(model, schema, text, size=1):
    """Returns the value that the client gets, or None, and the most characters for which it got nothing."""
    whole = written(model, [{"p": "VALUE"}]).replace('string="true"', 'string="false"').replace("VALUE", text)
    offer = Offer({"bash": {"properties": {"p": schema}}})
    reader = CallReader(FORMS[model], offer)
    heard = "".join("!" if reader.feed(character)[1] else "." for character in whole)
    _, (sent,), cut_off = read(model, whole, size, offer)
    assert read(model, whole, None, offer)[1:] == ([sent], cut_off) or cut_off
    return None if cut_off else json.loads(sent)["p"], max(map(len, heard.split("!")))


long_values = st.lists(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text("ab'\"\\\n\x01é, ]}True"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("a'\""), inner),
        max_leaves=5,
    ),
    min_size=1,
    max_size=3,
).map(lambda items: items * 60)


@each_model
@settings(max_examples=40)
@given(long_values, st.sampled_from([json.dumps, repr]), st.integers(1, 300))
def test_a_long_list_is_sent_while_it_is_written(model, value, write, size):
    got, silence = streamed(model, {"type": "array"}, write(value), size)
    assert got == value
    assert silence < 250


@each_model
@pytest.mark.parametrize("beginning", ["Step", "[INFO] a", "12 steps", '"""Doc."""', "{% if %} a"])
def test_a_long_optional_string_is_sent_while_it_is_written(model, beginning):
    text = beginning + " and\nso on" * 99
    got, silence = streamed(model, {"anyOf": [{"type": "string"}, {"type": "null"}]}, text)
    assert got == text
    assert silence < 250


@each_model
@pytest.mark.parametrize("end", ["", "] and more", '], "other": [1]', "]}", "NaN]", "1 2]"])
def test_a_long_list_that_turns_out_wrong_cannot_be_run(model, end):
    assert streamed(model, {"type": "array"}, "[" + "1, " * 99 + end)[0] is None


def test_a_long_value_that_may_be_a_list_or_a_string_waits_for_its_end():
    text = "[" + "1, " * 99
    assert [streamed("qwen", {"type": ["string", "array"]}, one)[0] for one in (text, text + "1]")] == [
        text,
        [1] * 100,
    ]


@pytest.mark.parametrize(
    ("schema", "is_endless"),
    [
        ({"anyOf": [{"$ref": "#"}] * 9}, True),
        (
            {"$ref": "#/0"} | {str(at): {"anyOf": [{"$ref": f"#/{(at + 1) % 9}"}] * 99} for at in range(9)},
            True,
        ),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, False),
        ({"anyOf": [{"$ref": "#"}, True]}, False),
        ({"type": "array", "items": {"$ref": "#"}}, False),
        ({"$ref": "#/absent"}, False),
        ({}, False),
        (True, False),
    ],
)
def test_a_schema_is_endless_only_if_no_way_leads_out_of_it(schema, is_endless):
    assert leads_only_to_itself(schema) == is_endless
