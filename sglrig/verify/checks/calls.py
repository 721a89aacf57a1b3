"""The tools that the checks offer, and what must hold for any call of them."""

import json

from jsonschema import Draft202012Validator

from sglrig.agent.canary.questions import tool
from sglrig.verify.checks.base import Fault, Miss, Symptom
from sglrig.verify.key import excerpt
from sglrig.verify.replies import Json, Reply

_TEXT = {"type": "string"}
BASH = tool("bash", "Execute a shell command.", command=_TEXT)
READ = tool("read_file", "Read a file from disk.", path=_TEXT)
WRITE = tool("write_file", "Write text to a file on disk.", path=_TEXT, content=_TEXT)
BOOK = tool(
    "book_room",
    "Book a meeting room.",
    size={"type": "string", "enum": ["small", "large"]},
    guests={"type": "integer"},
    catering={"type": "boolean"},
    hosts={"type": "array", "items": _TEXT},
)


def offer(*tools: Json) -> list[Json]:
    return [{"type": "function", "function": tool} for tool in tools]


def schema_fault(text: str, schema: Json) -> str | None:
    try:
        error = next(Draft202012Validator(schema).iter_errors(json.loads(text)), None)
    except (ValueError, RecursionError):
        return f"{excerpt(text)} is not JSON"
    return excerpt(error.message) if error else None


def called(
    reply: Reply, tool: Json, *others: Json, finishes: tuple[str, ...] = ("tool_calls",)
) -> list[Json]:
    """Returns the arguments of each call, all of which must be to `tool`. `others` were offered too."""
    if reply.finish == "length":
        raise Miss(Symptom.OUT_OF_TOKENS, "the reply used up every token")
    if not reply.calls:
        raise Miss(Symptom.WRONG_CHOICE, "the reply has no tool call")
    for call in reply.calls:
        if call.name not in (one["name"] for one in (tool, *others)):
            raise Miss(Symptom.BAD_CALL, f"the reply calls {excerpt(call.name)}, which was not offered")
        if call.name != tool["name"]:
            raise Miss(Symptom.WRONG_CHOICE, f"the reply calls {call.name}, not {tool['name']}")
        if fault := schema_fault(call.arguments, tool["parameters"]):
            raise Miss(Symptom.BAD_CALL, f"arguments: {fault}")
    if len({call.id for call in reply.calls} - {""}) < len(reply.calls):
        raise Fault(Symptom.BAD_CALL, "a call has no id of its own")
    if reply.finish not in finishes:
        raise Fault(Symptom.WRONG_FINISH, f"a call has finish_reason {excerpt(reply.finish)}")
    return [json.loads(call.arguments) for call in reply.calls]


def require_paris(arguments: list[Json]) -> None:
    if "paris" not in arguments[0]["city"].lower():
        raise Miss(Symptom.BAD_CALL, f"the call asks for {excerpt(arguments[0]['city'])}, not Paris")


def assistant_turn(reply: Reply) -> Json:
    """Returns the reply as an agent sends it back, reasoning included."""
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    thought = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    return {"role": "assistant", "content": reply.content, "tool_calls": calls} | thought
