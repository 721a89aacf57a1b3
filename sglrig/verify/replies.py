"""A reply in one form, whichever of the three APIs sent it, and streamed or not."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

APIS = ("chat", "responses", "messages")
_STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
}
# Each API's own place for a thing, which is the only one that a client reads.
_CALL_ITEMS = {"function_call": "arguments", "custom_tool_call": "input"}
_DELTAS = {"thinking_delta": "thinking", "text_delta": "text", "input_json_delta": "partial_json"}
_TEXT_KEYS = ("content", "reasoning_content", "reasoning", "name", "arguments", *_DELTAS.values())

Json = dict[str, Any]


@dataclass
class Call:
    name: str
    arguments: str  # as the server wrote them, JSON or not
    id: str = field(default="", compare=False)
    namespace: str | None = None


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None  # in chat's words
    prompt_tokens: int | None = field(default=None, compare=False)
    output_tokens: int | None = field(default=None, compare=False)
    cached_tokens: int | None = field(default=None, compare=False)
    reasoning_tokens: int | None = field(default=None, compare=False)
    tokens_per_step: float | None = field(default=None, compare=False)  # with a draft, if that was asked
    stop_reason: str | None = field(default=None, compare=False)  # in the words of /v1/messages


def read_reply(api: str, body: Json) -> Reply:
    if api == "chat":
        choice = body["choices"][0]
        calls = [
            call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls") or ())
        ]
        return _chat([body | {"choices": [choice | {"delta": choice["message"] | {"tool_calls": calls}}]}])
    return _response(body) if api == "responses" else _message(body, {})


def read_events(api: str, events: Iterable[Json]) -> Reply:
    return {"chat": _chat, "responses": _response_events, "messages": _message_events}[api](events)


def has_text(event: object) -> bool:
    """Whether a stream's event adds more than whitespace to a thought, an answer or a call."""
    match event:
        case {"choices": [{"delta": {"tool_calls": [{"function": dict(delta)}, *_]}}, *_]}:
            pass
        case {"choices": [{"delta": dict(delta)}, *_]} | {"delta": dict(delta)}:
            pass
        case {"delta": str(text)}:
            delta = {"text": text}
        case _:
            return False
    return any(isinstance(one, str) and one.strip() for one in map(delta.get, _TEXT_KEYS))


def _chat(chunks: Iterable[Json]) -> Reply:
    reply = Reply()
    reasoning, content = [], []
    calls: dict[int, Call] = {}
    arguments: dict[int, list[str]] = {}
    for chunk in chunks:
        _count(reply, chunk.get("usage"))
        if drafts := (chunk.get("sglext") or {}).get("spec_tokens_details"):
            reply.tokens_per_step = drafts["spec_accept_length"]
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            reasoning.append(delta.get("reasoning_content") or delta.get("reasoning") or "")
            content.append(delta.get("content") or "")
            reply.finish = choice.get("finish_reason") or reply.finish
            for piece in delta.get("tool_calls") or ():
                call, function = calls.setdefault(piece["index"], Call("", "")), piece.get("function") or {}
                call.id = piece.get("id") or call.id
                call.name += function.get("name") or ""
                arguments.setdefault(piece["index"], []).append(function.get("arguments") or "")
    reply.reasoning, reply.content = "".join(reasoning), "".join(content)
    reply.calls = [replace(call, arguments="".join(arguments[index])) for index, call in calls.items()]
    return reply


def _response(body: Json) -> Reply:
    reply = Reply()
    for item in body["output"]:
        text = "".join(part.get("text", "") for part in item.get("content") or item.get("summary") or ())
        if item["type"] == "reasoning":
            reply.reasoning += text
        elif item["type"] == "message":
            reply.content += text
        elif item["type"] in _CALL_ITEMS:
            arguments = item.get(_CALL_ITEMS[item["type"]], "")
            reply.calls.append(Call(item["name"], arguments, item["call_id"], item.get("namespace")))
    finishes = {"completed": "tool_calls" if reply.calls else "stop", "incomplete": "length"}
    reply.finish = finishes.get(str(body.get("status")), body.get("status"))
    _count(reply, body.get("usage"))
    return reply


def _response_events(events: Iterable[Json]) -> Reply:
    """Reads a stream's items as they are done, which is when a client acts on them."""
    items, last = [], {}
    for event in events:
        if event["type"] == "response.output_item.done":
            items.append(event["item"])
        elif event["type"] in ("response.completed", "response.incomplete", "response.failed"):
            last = event["response"]
    return _response(last | {"output": items})


def _message(body: Json, streamed_inputs: Mapping[int, str]) -> Reply:
    reason = body.get("stop_reason")
    reply = Reply(finish=_STOP_REASONS.get(str(reason), reason), stop_reason=reason)
    for index, block in enumerate(body["content"]):
        if block["type"] == "thinking":
            reply.reasoning += block.get("thinking", "")
        elif block["type"] == "text":
            reply.content += block.get("text", "")
        elif block["type"] == "tool_use":
            arguments = streamed_inputs.get(index) or json.dumps(block["input"], ensure_ascii=False)
            reply.calls.append(Call(block["name"], arguments, block["id"]))
    _count(reply, body.get("usage"))
    return reply


def _message_events(events: Iterable[Json]) -> Reply:
    blocks: dict[int, Json] = {}
    message: Json = {"usage": {}}
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"] | {"partial_json": ""}
        elif event["type"] == "content_block_delta" and (key := _DELTAS.get(event["delta"].get("type"))):
            block = blocks[event["index"]]
            block[key] = block.get(key, "") + event["delta"][key]
        elif event["type"] == "message_start":
            message["usage"] |= event["message"].get("usage") or {}
        elif event["type"] == "message_delta":
            message["usage"] |= event.get("usage") or {}
            message["stop_reason"] = event["delta"].get("stop_reason")
    inputs = {index: block["partial_json"] for index, block in enumerate(blocks.values())}
    return _message(message | {"content": list(blocks.values())}, inputs)


def _count(reply: Reply, usage: Json | None) -> None:
    if usage:
        uncached = usage.get("prompt_tokens", usage.get("input_tokens"))
        read = usage.get("cache_read_input_tokens")
        reply.prompt_tokens = None if uncached is None else uncached + (read or 0)
        prompt = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        output = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
        reply.cached_tokens = prompt.get("cached_tokens", read)
        reply.reasoning_tokens = (usage | output).get("reasoning_tokens", output.get("thinking_tokens"))
        reply.output_tokens = usage.get("completion_tokens", usage.get("output_tokens"))
