"""Real patched SGLang, prefill and decode, behind the real router."""

import json

import openai
import pytest

from sglrig.series.cases import body_for
from sglrig.verify.replies import APIS, read_events, read_reply
from tests.support.cli import sglrig
from tests.support.stack import client

pytestmark = pytest.mark.slow

QUESTION = [{"role": "user", "content": "Is it cold in Oslo?"}]
ANSWER = "You said: hi"


@pytest.fixture(scope="module")
def demo(serving):
    with client(serving.url) as router:
        yield router


def ask(demo, stream, api="chat", **fields):
    body = body_for(api, fields, tools=False, stream=stream) | {"model": "demo"}
    path = "/chat/completions" if api == "chat" else f"/{api}"
    sent = demo.post(path, body=body, cast_to=object, stream=stream, stream_cls=openai.Stream[object])
    return read_events(api, sent) if stream else read_reply(api, sent)


def spellings(thinks):
    effort = "high" if thinks else "none"
    return [
        {"thinking": {"type": "enabled", "budget_tokens": 1024} if thinks else {"type": "disabled"}},
        {"reasoning": {"enabled": thinks}},
        {"chat_template_kwargs": {"thinking": thinks}},
        {"chat_template_kwargs": {"enable_thinking": str(thinks).lower()}},
        {"chat_template_kwargs": {"thinking": int(thinks)}},
        {"reasoning_effort": effort},
        {"reasoning": {"effort": effort}},
        {"output_config": {"effort": effort}},
        {"chat_template_kwargs": {"reasoning_effort": effort}},
    ]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_silent_request_thinks(demo, api, stream):
    reply = ask(demo, stream, api)
    assert (bool(reply.reasoning), reply.content) == (True, ANSWER)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("fields", spellings(thinks=False), ids=str)
def test_each_spelling_of_off_survives_the_router(demo, api, fields):
    for stream in (False, True):
        reply = ask(demo, stream, api, **fields)
        assert (reply.reasoning, reply.content) == ("", ANSWER)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("fields", [*spellings(thinks=True), {"thinking": {"type": "adaptive"}}], ids=str)
def test_each_spelling_of_on_survives_the_router(demo, api, fields):
    """On is the default, so each one has to outrank the last spelling of off."""
    kwargs = {"reasoning_effort": "none"} | fields.get("chat_template_kwargs", {})
    assert ask(demo, False, api, **fields | {"chat_template_kwargs": kwargs}).reasoning


@pytest.mark.parametrize(
    ("api", "field"), [("chat", "reasoning"), ("responses", "reasoning"), ("messages", "output_config")]
)
def test_each_tier_reaches_the_prompt(demo, api, field):
    tiers = ("minimal", "low", "medium", "high", "xhigh", "max")
    minimal, low, medium, high, xhigh, most = (
        ask(demo, False, api, **{field: {"effort": tier}}).prompt_tokens for tier in tiers
    )
    assert minimal == low < medium == high == xhigh < most


def test_a_grammar_waits_for_the_end_of_the_thought(demo):
    """The script writes its whole thought only if the gate holds the grammar back."""
    assert ask(demo, stream=False, regex=r"You said: [A-Za-z ?]*") == ask(demo, stream=False)


def test_switches_that_disagree_are_a_client_error(demo):
    with pytest.raises(openai.BadRequestError, match="turns it off"):
        ask(demo, stream=False, thinking={"type": "enabled"}, chat_template_kwargs={"thinking": False})


def test_a_tool_is_called_and_its_result_comes_back(demo):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    message = (
        demo.chat.completions.create(model="demo", messages=QUESTION, tools=tools, max_tokens=400)
        .choices[0]
        .message
    )
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})

    history = [*QUESTION, message, {"role": "tool", "tool_call_id": call.id, "content": "snow"}]
    reply = demo.chat.completions.create(model="demo", messages=history, tools=tools, max_tokens=400)
    assert reply.choices[0].message.content == "The tool said: snow"


def test_a_second_run_names_the_taken_port_and_starts_nothing(serving):
    said = sglrig("run", serving.file, expect=2)
    assert f"port {serving.router.port} are held by python" in said
    assert "Started" not in said
