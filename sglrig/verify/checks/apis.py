"""Checks of the two other APIs: a thought, a call, and an answer from the call's result."""

import json
from collections.abc import Callable
from functools import partial

from sglrig.agent.canary.questions import ASK_WEATHER, QUESTION, WEATHER
from sglrig.verify.checks.base import Attempt, Check, Miss, Symptom, user
from sglrig.verify.checks.calls import called, require_paris
from sglrig.verify.checks.thinking import require_thought
from sglrig.verify.replies import Call, Json

Result = tuple[Call, str]


def _responses(attempt: Attempt, text: str, tools: bool, result: Result | None) -> Json:
    items = [user(text)]
    if result:
        call, output = result
        items += [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments},
            {"type": "function_call_output", "call_id": call.id, "output": output},
        ]
    return (
        {"input": items, "max_output_tokens": attempt.max_tokens, "store": False}
        | ({"reasoning": {"effort": "high"}} if attempt.expected.thinks else {})
        | ({"tools": [{"type": "function", **WEATHER}]} if tools else {})
    )


def _messages(attempt: Attempt, text: str, tools: bool, result: Result | None) -> Json:
    messages = [user(text)]
    if result:
        call, output = result
        use = {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        messages += [
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": output}]},
        ]
    tool = {
        "name": WEATHER["name"],
        "description": WEATHER["description"],
        "input_schema": WEATHER["parameters"],
    }
    return (
        {"messages": messages, "max_tokens": attempt.max_tokens}
        | ({"thinking": {"type": "enabled", "budget_tokens": 2048}} if attempt.expected.thinks else {})
        | ({"tools": [tool]} if tools else {})
    )


async def round_trip(
    api: str, body: Callable[[Attempt, str, bool, Result | None], Json], attempt: Attempt
) -> None:
    reply = attempt.clean(await attempt.send(api, body(attempt, QUESTION, False, None)))
    if attempt.expected.thinks:
        require_thought(reply)
    if not attempt.expected.calls_tools:
        return
    reply = attempt.clean(await attempt.send(api, body(attempt, ASK_WEATHER, True, None)))
    require_paris(called(reply, WEATHER))
    degrees = str(attempt.random.randrange(11, 30))
    result = reply.calls[0], f"It is {degrees} degrees Celsius."
    # A model that is not shown its own call would make it again, if the tool were still offered.
    with_the_result = body(attempt, ASK_WEATHER, attempt.expected.keeps_calls, result)
    if degrees not in attempt.clean(await attempt.send(api, with_the_result)).content:
        raise Miss(Symptom.WRONG_CHOICE, "the answer lacks what the tool returned")


CHECKS = [
    Check("/v1/responses", partial(round_trip, "responses", _responses)),
    Check("/v1/messages", partial(round_trip, "messages", _messages)),
]
