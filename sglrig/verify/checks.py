"""The checks. Each judges structure and never wording, and returns evidence without explaining it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from openai import OpenAI, OpenAIError
from openai.types.chat import ChatCompletion

from sglrig.plan.model import Model

SAMPLES = 3  # a sound model may miss once by chance; a broken server misses every time
_MARKERS = ("<think>", "</think>", "｜DSML｜", "<tool_call>")
_WEATHER = {
    "name": "get_weather",
    "description": "Look up the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


@dataclass(frozen=True)
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: tuple[tuple[str, str], ...] = ()  # name and arguments
    finish_reason: str = ""


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["pass", "fail", "skip"]
    detail: str = ""
    question: str = ""
    reply: Reply = Reply()


def check_answer(client: OpenAI, model: Model) -> Result:
    """The request does not mention thinking, so reasoning in the reply shows the server's default."""

    def fault(reply: Reply) -> str | None:
        return (
            None if reply.content.strip() else f"the answer is empty (finish_reason: {reply.finish_reason})"
        )

    return _sample("answer", client, model, "What is the capital of France?", fault)


def check_tool_call(client: OpenAI, model: Model) -> Result:
    if not model.calls_tools:
        return Result("tool call", "skip", "the profile says that this model does not call tools")

    def fault(reply: Reply) -> str | None:
        if not reply.calls:
            return "the reply has no tool call"
        name, arguments = reply.calls[0]
        if name != _WEATHER["name"]:
            return f"the reply calls {name}, which was not offered"
        if "paris" not in _city(arguments).lower():
            return "the call's arguments are not a JSON object with the city"
        return None if reply.finish_reason == "tool_calls" else f"finish_reason is {reply.finish_reason}"

    tools = [{"type": "function", "function": _WEATHER}]
    return _sample(
        "tool call", client, model, "Use the tool to look up the weather in Paris.", fault, tools=tools
    )


def _city(arguments: str) -> str:
    try:
        city = json.loads(arguments)["city"]
    except (ValueError, TypeError, KeyError):
        return ""
    return city if isinstance(city, str) else ""


def _sample(
    name: str,
    client: OpenAI,
    model: Model,
    question: str,
    fault: Callable[[Reply], str | None],
    **request: Any,
) -> Result:
    for _ in range(SAMPLES):
        try:
            completion = client.chat.completions.create(
                model=model.name,
                messages=[{"role": "user", "content": question}],
                max_tokens=4096 if model.thinks else 64,
                **request,
            )
        except OpenAIError as error:
            return Result(name, "fail", f"the request failed: {error}", question)
        reply = _reply(completion)
        detail = _thinking_fault(reply, model) or fault(reply)
        if detail is None:
            return Result(name, "pass", "", question, reply)
    return Result(name, "fail", f"{detail}, in the last of {SAMPLES} failed samples", question, reply)


def _thinking_fault(reply: Reply, model: Model) -> str | None:
    if leaked := [marker for marker in _MARKERS if marker in reply.content]:
        return f"the content holds the marker {leaked[0]}"
    return "the reply has no reasoning" if model.thinks and not reply.reasoning.strip() else None


def _reply(completion: ChatCompletion) -> Reply:
    if not getattr(completion, "choices", None):
        return Reply()
    choice = completion.choices[0]
    calls = [call.function for call in choice.message.tool_calls or [] if call.type == "function"]
    return Reply(
        reasoning=getattr(choice.message, "reasoning_content", None) or "",
        content=choice.message.content or "",
        calls=tuple((call.name, call.arguments) for call in calls),
        finish_reason=choice.finish_reason,
    )
