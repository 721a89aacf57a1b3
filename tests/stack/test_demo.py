"""Real patched SGLang, prefill and decode, behind the real router."""

import json
import signal

import openai
import pytest

from sglrig.plan import make_plan
from tests.support.cli import sglrig
from tests.support.stack import client, processes_in, running

pytestmark = pytest.mark.slow

QUESTION = [{"role": "user", "content": "Is it cold in Oslo?"}]
ANSWER = "You said: Is it cold in Oslo?"


@pytest.fixture(scope="module")
def demo(runtime):
    before = processes_in(runtime)
    with running("run", "demo", until="Serving demo at http://127.0.0.1:30000/v1") as run:
        assert len(processes_in(runtime) - before) > 3  # the workers have children
        with client(make_plan("demo").url) as router:
            yield router.chat.completions
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 0
    assert processes_in(runtime) <= before


def ask(demo, stream, **body):
    reply = demo.create(model="demo", messages=QUESTION, max_tokens=200, stream=stream, extra_body=body)
    parts = (
        [chunk.choices[0].delta for chunk in reply if chunk.choices] if stream else [reply.choices[0].message]
    )
    return [
        "".join(getattr(part, key, None) or "" for part in parts) for key in ("reasoning_content", "content")
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "thinks"),
    [
        ({}, True),
        ({"reasoning_effort": "high"}, True),
        ({"reasoning_effort": "none"}, False),
        ({"thinking": {"type": "disabled"}}, False),
        ({"reasoning": {"enabled": False}}, False),
        ({"chat_template_kwargs": {"thinking": False}}, False),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
    ids=str,
)
def test_the_prompt_and_the_parser_agree_on_thinking(demo, body, thinks, stream):
    reasoning, content = ask(demo, stream, **body)
    assert (bool(reasoning), content) == (thinks, ANSWER)


def test_a_grammar_waits_for_the_end_of_the_thought(demo):
    """The script writes its whole thought only if the gate holds the grammar back."""
    reasoning, content = ask(demo, stream=False, regex=r"You said: [A-Za-z ?]*")
    assert (reasoning, content) == (ask(demo, stream=False)[0], ANSWER)


def test_switches_that_disagree_are_a_client_error(demo):
    with pytest.raises(openai.BadRequestError, match="turns it off"):
        ask(demo, stream=False, thinking={"type": "enabled"}, chat_template_kwargs={"thinking": False})


def test_a_tool_is_called_and_its_result_comes_back(demo):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    message = demo.create(model="demo", messages=QUESTION, tools=tools, max_tokens=400).choices[0].message
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})

    history = [*QUESTION, message, {"role": "tool", "tool_call_id": call.id, "content": "snow"}]
    reply = demo.create(model="demo", messages=history, tools=tools, max_tokens=400)
    assert reply.choices[0].message.content == "The tool said: snow"


def test_a_second_run_names_the_taken_port_and_starts_nothing(demo):
    said = sglrig("run", "demo", expect=2)
    assert "port 30000 are held by smg" in said
    assert "Started" not in said
