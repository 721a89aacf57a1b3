"""Reads a user's own questions: a JSON object on each line, or a JSON list of them."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError

from sglrig.base.errors import Refused
from sglrig.measure.evaluation.questions import BOXED, Question

MOST_BYTES = 50_000_000
MOST_QUESTIONS = 10_000
_SHAPE = 'write each as {"question": "What is 6 x 7?", "answer": "42"}, on a line of its own'
_CALL = 'write "tools" as the chat API takes them, and "call": {"name": "bash", "arguments": {...}}'


def read_questions(path: Path) -> list[Question]:
    """Returns the questions. One that is repeated counts once."""
    questions = {}
    for where, entry in _entries(path):
        question = _question(entry, f"{path}: {where}")
        identity = json.dumps([question.text, question.answer, question.tools, question.call], sort_keys=True)
        name = f"file-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        questions[name] = replace(question, id=name)
    if not 0 < len(questions) <= MOST_QUESTIONS:
        raise Refused(
            f"{path} has {len(questions):,} questions, and 1 to {MOST_QUESTIONS:,} may be asked", _SHAPE
        )
    return list(questions.values())


def _entries(path: Path) -> list[tuple[str, Any]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}", "name a file of questions") from None
    except UnicodeError:
        raise Refused(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    if len(text) > MOST_BYTES:
        raise Refused(f"{path} is over {MOST_BYTES // 10**6} MB", "split it")
    if text.lstrip().startswith("["):
        return [(f"question {at}", one) for at, one in enumerate(_parsed(text, path, 1), 1)]
    lines = enumerate(text.split("\n"), 1)
    return [(f"line {number}", _parsed(line, path, number)) for number, line in lines if line.strip()]


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise Refused(f"{path}: line {line + error.lineno - 1} is not JSON: {error.msg}", _SHAPE) from None
    except (RecursionError, ValueError):
        raise Refused(f"{path}: line {line} is nested too deeply, or has too long a number", _SHAPE) from None


def _question(entry: Any, where: str) -> Question:
    """Takes GSM8K's keys, and sgl-eval's `problem` and `expected_answer`."""
    entry = entry if isinstance(entry, dict) else {}
    text = entry.get("question", entry.get("problem"))
    if not (isinstance(text, str) and text.strip()):
        raise Refused(f"{where} has no question", _SHAPE)
    if entry.get("tools") or entry.get("call"):
        return Question("", "file", text.strip(), "", *_tools_and_call(entry, where))
    typed = entry.get("answer", entry.get("expected_answer"))
    answer = str(typed).rpartition("####")[2].strip() if isinstance(typed, str | int | float) else ""
    if not answer:
        raise Refused(f"{where} has no answer, as text or a number", _SHAPE)
    return Question("", "file", f"{text.strip()}\n\n{BOXED}", answer)


def _tools_and_call(entry: dict[str, Any], where: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    try:
        functions = {one["name"]: one for one in (tool.get("function", tool) for tool in entry["tools"])}
        name, arguments = entry["call"]["name"], entry["call"].get("arguments", {})
        arguments = dict(json.loads(arguments) if isinstance(arguments, str) else arguments)
        if name not in functions:
            raise Refused(f"{where} calls {name!r:.80}, which is not among its tools", _CALL)
        for function in functions.values():
            Draft202012Validator.check_schema(function.get("parameters", {}))
    except SchemaError as error:
        raise Refused(f"{where} has a tool with a bad schema: {error.message:.200}", _CALL) from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise Refused(f"{where} needs both its tools and the right call", _CALL) from None
    tools = [{"type": "function", "function": function} for function in functions.values()]
    return tools, {"name": name, "arguments": arguments}
