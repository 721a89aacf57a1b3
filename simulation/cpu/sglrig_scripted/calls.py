"""The scripted model's tool calls, with arguments that it picks out of the request."""

import json
import re
from collections.abc import Iterable
from typing import Any

from sglrig_scripted.markers import DSML

Tool = dict[str, Any]

_FENCED = re.compile(r"```\w*\n(.*?\n)```", re.DOTALL)
_QUOTED = re.compile(r"`([^`\n]+)`")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_BODIES = ("content", "text", "body")


def calls_for(tool: Tool, request: str) -> str:
    """Fills in each required argument. A request with several names gets a call for each, if they differ."""
    schema = _object(tool.get("parameters"))
    properties = _object(schema.get("properties"))
    required = schema.get("required")
    keys = list(map(str, required if isinstance(required, list) else properties))
    return written(
        (tool["name"], {key: _value(key, _object(properties.get(key)), request, name) for key in keys})
        for name in _NAME.findall(request) or [request]
    )


def written(calls: Iterable[tuple[str, dict[str, Any]]]) -> str:
    """Returns the block that makes these calls, each a name and its arguments. None is made twice."""
    invocations = dict.fromkeys(_invocation(*call) for call in calls)
    return "\n".join([f"\n\n<{DSML}tool_calls>", *invocations, f"</{DSML}tool_calls>"])


def _object(schema: object) -> dict[str, Any]:
    """A client may send anything as a schema, and an exception here would end the worker."""
    return schema if isinstance(schema, dict) else {}


def _value(key: str, wanted: dict[str, Any], request: str, name: str) -> Any:
    if isinstance(choices := wanted.get("enum"), list) and choices:
        return next((choice for choice in choices if str(choice) in request), choices[0])
    number = int([*re.findall(r"\d{1,9}", request), 1][0])
    others = {
        "integer": number,
        "number": number,
        "boolean": True,
        "array": _NAME.findall(request),
        "object": {},
    }
    text = (_FENCED if key in _BODIES else _QUOTED).search(request)
    return others.get(str(wanted.get("type")), text[1] if text else name)


def _invocation(name: str, arguments: dict[str, Any]) -> str:
    lines = [f'<{DSML}invoke name="{name}">']
    for key, value in arguments.items():
        is_text = isinstance(value, str)
        written = value if is_text else json.dumps(value)
        lines.append(
            f'<{DSML}parameter name="{key}" string="{json.dumps(is_text)}">{written}</{DSML}parameter>'
        )
    return "\n".join([*lines, f"</{DSML}invoke>"])
