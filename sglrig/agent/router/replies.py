"""Reads a reply of any of the APIs, whole or event by event, into what its client got."""

import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from sglrig.agent.router.usage import tokens_in

Json = dict[str, Any]

_STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class ClientReply:
    """Holds the thought and the answer only with `keeps_text`, and the calls always, to judge them."""

    def __init__(self, path: str, keeps_text: bool = False) -> None:
        self.id: str | None = None
        self.finish_reason: str | None = None
        self.error: str | None = None
        self.tokens: dict[str, int] = {}
        self.remarks: Json = {}  # the worker's
        self.has_tokens = self.has_thought = self.has_answer = False
        self.calls: defaultdict[object, list[str]] = defaultdict(list)  # the name, then the arguments' pieces
        self._texts: defaultdict[str, list[str]] | None = defaultdict(list) if keeps_text else None
        readers = {"/v1/responses": ClientReply._responses, "/v1/messages": ClientReply._messages}
        self._read: Callable[[ClientReply, Json], None] = readers.get(path, ClientReply._chat)

    def read(self, data: bytes) -> Json:
        """Takes in a whole reply, or the data of one event, and returns it parsed."""
        with suppress(*_MALFORMED):
            document: Json = msgspec.json.decode(data)
            inner = document.get("response") or document.get("message") or document
            if error := inner.get("error"):
                self.error = str(error.get("message") if isinstance(error, dict) else error)
            if usage := inner.get("usage"):
                self.tokens |= tokens_in(usage)
            if self.id is None and isinstance(inner.get("id"), str):
                self.id = inner["id"]
            self._read(self, document)
            return document
        return {}

    def read_remarks(self, text: str | bytes) -> None:
        with suppress(*_MALFORMED):
            self.remarks |= msgspec.json.decode(text, type=dict)

    @property
    def has_half_a_call(self) -> bool:
        return not all(_is_an_object("".join(pieces[1:]) or "{}") for pieces in self.calls.values())

    def as_json(self) -> bytes:
        texts = {name: "".join(pieces) for name, pieces in (self._texts or {}).items()}
        calls = [{"name": name, "arguments": "".join(pieces)} for name, *pieces in self.calls.values()]
        return msgspec.json.encode(texts | {"calls": calls, "error": self.error})

    def _add(self, thought: str | None = None, answer: str | None = None) -> None:
        if thought:
            self.has_tokens, self.has_thought = True, self.has_thought or not thought.isspace()
        if answer:
            self.has_tokens, self.has_answer = True, self.has_answer or not answer.isspace()
        if self._texts is not None:
            self._texts["reasoning"].append(thought or "")
            self._texts["content"].append(answer or "")

    def _add_to_call(self, index: object, name: str | None, arguments: str | None) -> None:
        self.has_tokens, pieces = True, self.calls[index]
        pieces += [arguments or ""] if pieces else [name or "", arguments or ""]

    def _chat(self, document: Json) -> None:
        for place, choice in enumerate(document.get("choices") or ()):
            message = choice.get("delta") or choice.get("message") or {}
            self._add(message.get("reasoning_content"), message.get("content") or choice.get("text"))
            for at, call in enumerate(message.get("tool_calls") or ()):
                index = choice.get("index", place), call.get("index", at) if "delta" in choice else at
                self._add_to_call(index, call["function"].get("name"), call["function"].get("arguments"))
            self.finish_reason = choice.get("finish_reason") or self.finish_reason

    def _messages(self, document: Json) -> None:
        delta, index = document.get("delta") or {}, document.get("index")
        self._add(delta.get("thinking"), delta.get("text"))
        if "partial_json" in delta:
            self._add_to_call(index, None, delta["partial_json"])
        begun = document.get("content_block")
        for at, block in [(index, begun)] if begun else enumerate(document.get("content") or ()):
            self._add(block.get("thinking"), block.get("text"))
            if block.get("type") == "tool_use":
                self._add_to_call(
                    at, block["name"], "" if begun else msgspec.json.encode(block["input"]).decode()
                )
        if reason := (delta or document).get("stop_reason"):
            self.finish_reason = _STOP_REASONS.get(reason, reason)

    def _responses(self, document: Json) -> None:
        kind, response = document.get("type", ""), document.get("response") or document
        if kind.endswith(".delta"):
            delta, self.has_tokens = document["delta"], True
            self._add(delta if "reasoning" in kind else None, delta if "output_text" in kind else None)
        elif response.get("status") not in (None, "queued", "in_progress"):
            self._output(response.get("output") or ())
            whole = "tool_calls" if self.calls else "stop"
            self.finish_reason = {"completed": whole, "incomplete": "length"}.get(response["status"], "abort")

    def _output(self, items: Any) -> None:
        """A response's last event repeats all of its output."""
        if self._texts and items:
            self._texts.clear()
        for at, item in enumerate(items):
            text = "".join(part.get("text", "") for part in item.get("content") or ())
            if item["type"].endswith("_call"):
                arguments = item.get("arguments", {"input": item.get("input")})
                written = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
                self._add_to_call(at, item.get("name") or item["type"], written)
            else:
                self._add(*((text, None) if item["type"] == "reasoning" else (None, text)))


def _is_an_object(text: str) -> bool:
    try:
        return type(json.loads(text)) is dict
    except (ValueError, RecursionError):
        return False
