"""What the scripted model writes. It is a function of the prompt alone, as a real model's reply is."""

import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress

from sglrig_scripted.calls import Tool, calls_for
from sglrig_scripted.markers import ASSISTANT, END_THINK, THINK, USER

LONGEST_ECHO = 20  # lines
SUMMARY, AFTER_A_SUMMARY = "So far I have done as I was told.", "I have read the summary, and I am done."
_ASKS_FOR_A_SUMMARY = re.compile(r"\b(?:create|construct|update)\b[ a-z]{1,30}summary", re.IGNORECASE)
_GREETING = re.compile(r"\bhello\b", re.IGNORECASE)  # the one request that needs no tool
_TOOL_RESULT = re.compile(r"<tool_result>(.*?)</tool_result>", re.DOTALL)
_DICTATION = re.compile(r"\((output|answer):([A-Za-z0-9+/=]*)\)")


def dictation(text: str, kind: str = "answer") -> str:
    """Returns words that make the model write `text`, as its whole `output` or as its `answer`."""
    return f"({kind}:{b64encode(text.encode()).decode()})"


def reply(prompt: str) -> str:
    return replies(prompt)[0]


def replies(prompt: str) -> list[str]:
    """The one that it prefers, then those that it falls back on when a grammar forbids that one."""
    turn = prompt.rpartition(USER)[2].partition(ASSISTANT)[0]
    # An agent that compacts its conversation repeats the orders in it, which must not be followed again.
    unanswered = _DICTATION.split(prompt.rpartition("</tool_result>")[2])[-1]
    is_compacting = _ASKS_FOR_A_SUMMARY.search(unanswered.rpartition(USER)[2])
    if is_compacting or SUMMARY in unanswered:
        opening = f"This is about a summary.{END_THINK}" * prompt.endswith(THINK)
        return [opening + (f"<summary>{SUMMARY}</summary>" if is_compacting else AFTER_A_SUMMARY)]
    for kind, encoded in _DICTATION.findall(turn)[-1:]:
        thinks = kind == "answer" and prompt.endswith(THINK)
        with suppress(ValueError):
            return [f"I will do as I am told.{END_THINK}" * thinks + b64decode(encoded).decode()]
    results = _TOOL_RESULT.findall(turn)
    request = results[-1] if results else turn
    tools = sorted(_offered_tools(prompt), key=lambda tool: -_fit(request, tool))
    calls = [calls_for(tool, request) for tool in tools]

    if tools and (_points_on(request, prompt) if results else not _GREETING.search(request[:20])):
        thought, answers = f"This calls for the tool {tools[0]['name']}.", calls
    elif results:
        thought, answers = "The tool has answered, so I will pass that on.", [f"The tool said: {request}"]
    elif turn.count("\n") > LONGEST_ECHO:
        *text, question = turn.strip().splitlines()
        asked = _words(question)
        best = max(text, key=lambda line: len(_words(line) & asked), default="")
        thought, answers = "I will quote the line that fits the question.", [f"The text says: {best}"]
    else:
        thought = "My weights are a script, so I will repeat what reached me."
        answers = [f"You said: {turn}"]
    opening = f"{thought}{END_THINK}" if prompt.endswith(THINK) else ""
    return [opening + answer for answer in dict.fromkeys(answers + calls)]


def _offered_tools(prompt: str) -> list[Tool]:
    """The encoder lists them before the first user turn, one JSON object to a line."""
    tools = []
    for line in prompt.partition(USER)[0].splitlines():
        if line.startswith('{"name"'):
            with suppress(ValueError):
                tool = json.loads(line)
                tools.append(tool | {key: str(tool.get(key) or "") for key in ("name", "description")})
    return tools


def _fit(request: str, tool: Tool) -> int:
    """The words that they share. The tool's name counts for more than a long description."""
    words = _words(request.partition("```")[0])
    return 5 * len(words & _words(tool["name"])) + len(words & _words(tool["description"]))


def _points_on(result: str, prompt: str) -> bool:
    """A result that names something new in backticks is followed up."""
    named = re.search(r"`([^`\n]+)`", result)
    return named is not None and prompt.count(named[1]) == 1


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))
