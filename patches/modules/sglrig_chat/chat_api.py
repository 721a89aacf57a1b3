"""Puts a /v1/chat/completions request in a form that SGLang serves whole."""

from . import notes
from .exchange import Exchange, Json

_SEEN = ("image_url", "video_url")


def adapt(body: Json, vision: bool, exchange: Exchange) -> None:
    tools = [{"type": "function", "function": function} for function in body.pop("functions", None) or ()]
    for message in body.get("messages") or ():
        if message.get("role") in ("system", "developer") and "tools" in message:
            tools += message.pop("tools") or ()
        if isinstance(message.get("content"), list):
            sees = vision and message.get("role") in ("user", "tool")
            message["content"] = [_part(part, sees) for part in message["content"]]
    if tools:
        body["tools"] = [*(body.get("tools") or ()), *tools]
    functions = [tool["function"] for tool in body.get("tools") or ()]
    exchange.schemas = {function["name"]: function.get("parameters") for function in functions}


def _part(part: Json, sees: bool) -> Json:
    kind = part["type"]
    if kind in ("text", "thinking", "reasoning") or (sees and kind in _SEEN):
        return part
    if kind == "tool_reference":
        return {"type": "text", "text": notes.tool_loaded(part["name"])}
    return {"type": "text", "text": notes.IMAGE if kind == "image_url" else notes.of(part)}
