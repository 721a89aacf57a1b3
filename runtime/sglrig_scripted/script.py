"""What the scripted model writes. It is a function of the prompt alone, as a real model's reply is."""

import json
import re
from contextlib import suppress
from typing import Any

from sglrig_scripted.markers import ASSISTANT, DSML, END_THINK, THINK, USER

_TOOL_RESULT = re.compile(r"<tool_result>(.*?)</tool_result>", re.DOTALL)
_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}

Tool = dict[str, Any]


def reply(prompt: str) -> str:
    turn = prompt.rpartition(USER)[2].partition(ASSISTANT)[0]
    if results := _TOOL_RESULT.findall(turn):
        thought, answer = "The tool has answered, so I will pass that on.", f"The tool said: {results[-1]}"
    elif tools := _offered_tools(prompt):
        tool = max(
            tools, key=lambda tool: len(_words(turn) & _words(f"{tool['name']} {tool.get('description')}"))
        )
        thought, answer = f"This calls for the tool {tool['name']}.", _call(tool, turn)
    else:
        thought, answer = "My weights are a script, so I will repeat what reached me.", f"You said: {turn}"
    return f"{thought}{END_THINK}{answer}" if prompt.endswith(THINK) else answer


def _offered_tools(prompt: str) -> list[Tool]:
    """The encoder lists them before the first user turn, one JSON object to a line."""
    tools = []
    for line in prompt.partition(USER)[0].splitlines():
        if line.startswith('{"name"'):
            with suppress(ValueError):
                tools.append(json.loads(line))
    return tools


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def _call(tool: Tool, turn: str) -> str:
    """Fills in each required argument. A string gets the request's last capitalised word."""
    subject = [turn, *re.findall(r"(?<= )[A-Z]\w+", turn)][-1]
    schema = tool.get("parameters") or {}
    properties = schema.get("properties", {})
    lines = [f"\n\n<{DSML}tool_calls>", f'<{DSML}invoke name="{tool["name"]}">']
    for name in schema.get("required", properties):
        wanted = properties.get(name, {})
        value = (
            wanted["enum"][0] if wanted.get("enum") else _PLACEHOLDERS.get(str(wanted.get("type")), subject)
        )
        is_text = isinstance(value, str)
        written = value if is_text else json.dumps(value)
        lines.append(
            f'<{DSML}parameter name="{name}" string="{json.dumps(is_text)}">{written}</{DSML}parameter>'
        )
    return "\n".join([*lines, f"</{DSML}invoke>", f"</{DSML}tool_calls>"])
