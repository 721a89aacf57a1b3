import contextlib
import hashlib
import io
import json
import re

import jsonschema
import pytest

from sglrig.base.errors import Refused
from sglrig.measure.evaluation import questions
from sglrig.measure.evaluation.question_file import read_questions
from sglrig.measure.evaluation.scoring import settings_for

TOOL = {"name": "add", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}
CLEAN = [
    {"question": "What is 6 x 7?", "answer": "42"},
    {"question": "Add 1.", "tools": [{"type": "function", "function": TOOL}]}
    | {"call": {"name": "add", "arguments": {"a": 1}}},
]
AS_TYPED = [
    {"problem": " What is 6 x 7?\n", "expected_answer": 42, "id": 7},
    {"question": "What is 6 x 7?", "answer": "Six sevens.\n#### 42"},
    {"question": "Add 1.", "tools": [TOOL], "call": {"name": "add", "arguments": '{"a": 1}'}},
]


def solved(text):
    """Works a problem out from its words alone."""
    if code := re.search(r"```python\n(.*)```", text, re.DOTALL):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code[1], {})
        return int(printed.getvalue())
    if jars := dict(re.findall(r"The (\w+) jar holds (\d+)", text)):
        asked = re.search(r"in the (\w+) jar now", text)[1]
        for one, other in reversed(re.findall(r"The (\w+) and (\w+) jars swap", text)):
            asked = {one: other, other: one}.get(asked, asked)
        return int(jars[asked])
    held = 0
    for sentence in text.partition(" How many")[0].split(". "):
        first, *second = map(int, re.findall(r"\d+", sentence))
        if "packs" in sentence:
            held = held // first * first
        else:
            held += first * (second[0] if second else -1 if "sells" in sentence else 1)
    return held


def test_each_problem_has_the_answer_that_its_words_give():
    asked = list(questions.reasoning(400))
    assert [one.id for one in asked if solved(one.text) != int(one.answer)] == []


def test_each_expected_call_fits_its_schema():
    for one in questions.tool_calls(100):
        (function,) = (tool["function"] for tool in one.tools if tool["function"]["name"] == one.call["name"])
        jsonschema.validate(one.call["arguments"], function["parameters"])


def test_the_codes_lie_at_each_depth_of_a_text_of_the_asked_length():
    asked = list(questions.recall(10, 20_000, 20))
    for tenth, one in enumerate(asked):
        locker = re.search(r"of the (.*) locker\?", one.text)[1]
        assert one.text.count(locker) == 2
        depth = one.text.index(f"{locker} locker is {one.answer}.") / len(one.text)
        assert tenth / 10 - 0.02 < depth < (tenth + 1) / 10 + 0.02
        assert one.text.count("\n") == pytest.approx(1000, abs=2)


def test_a_question_keeps_its_text_for_as_long_as_it_keeps_its_id():
    asked = [*questions.reasoning(50), *questions.tool_calls(50), *questions.recall(20, 512, 20)]
    texts = json.dumps([[one.id, one.text, one.answer, one.tools, one.call] for one in asked])
    assert hashlib.sha256(texts.encode()).hexdigest()[:12] == "8ff85203b587", (
        "raise _EDITION, and then this digest"
    )


@pytest.mark.parametrize(
    "typed",
    ["\ufeff" + "\r\n\r\n".join(map(json.dumps, AS_TYPED)), json.dumps(AS_TYPED, indent=2)],
    ids=["lines", "list"],
)
def test_a_file_as_people_write_it_gives_the_same_questions(tmp_path, typed):
    (tmp_path / "clean").write_text("".join(json.dumps(one) + "\n" for one in CLEAN))
    (tmp_path / "typed").write_bytes(typed.encode())
    assert read_questions(tmp_path / "typed") == read_questions(tmp_path / "clean")
    assert len(read_questions(tmp_path / "clean")) == 2


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("{'question': 1}", "line 2 is not JSON"),
        ('{"answer": 1}', "line 2 has no question"),
        ('{"question": "Why?", "answer": null}', "line 2 has no answer"),
        (json.dumps(CLEAN[1] | {"call": {"name": "sub"}}), "calls 'sub', which is not among its tools"),
        (json.dumps(CLEAN[1] | {"call": None}), "needs both its tools and the right call"),
        (json.dumps(CLEAN[1] | {"tools": [TOOL | {"parameters": {"type": 3}}]}), "a bad schema"),
        ("{" + '"a":{' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_question_is_refused_by_its_line(tmp_path, line, why):
    (tmp_path / "own").write_text(f"{json.dumps(CLEAN[0])}\n{line}\n")
    with pytest.raises(Refused, match=why):
        read_questions(tmp_path / "own")


def test_the_usual_sizes_shrink_to_the_context_and_those_asked_for_do_not():
    fitted = settings_for({}, False, 8192, False, True)
    assert (fitted.tasks, fitted.recall_tokens, fitted.output_tokens) == (
        ["reasoning", "recall", "file"],
        4096,
        2048,
    )
    with pytest.raises(Refused, match="do not fit the context"):
        settings_for({"recall_tokens": 8000}, False, 8192, True, False)
