"""Carries a request through smg as the text of one message. The patched worker opens it.

smg reads a request into types of its own. It would drop some fields, refuse some and add others.
"""

import json
import re

import msgspec

MARK = b"sglrig-envelope:"
_COMPLETIONS, _TOKENS = "/v1/completions", re.compile(rb"[\[\s]+\d")
_PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens")
# smg's cache_aware policy goes by the text's beginning, so what never changes comes first.
_FIRST = ("tools", "instructions", "system", "messages", "input")

Fields = dict[str, msgspec.Raw]
_decoder = msgspec.json.Decoder(Fields)


def fields(body: bytes | str) -> Fields:
    """Splits a JSON object, and leaves each value as it was written. Raises ValueError for other text."""
    try:
        return _decoder.decode(body)
    except msgspec.DecodeError:
        # JavaScript writes half of a character where it cuts a text, and msgspec and smg refuse that.
        return _decoder.decode(json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace"))


def is_needed(path: str, request: Fields) -> bool:
    """smg reads a plain completion rightly, unless its prompt is token ids."""
    return path in _PATHS or (path == _COMPLETIONS and bool(_TOKENS.match(request.get("prompt", b""))))


def sealed(path: str, request: Fields) -> bytes:
    ordered = {key: request[key] for key in _FIRST if key in request} | request
    text = (MARK + msgspec.json.encode(ordered)).decode()
    outer: dict[str, object] = {key: request[key] for key in ("model", "stream") if key in request}
    if path == _COMPLETIONS:
        outer["logprobs"] = request.get("logprobs")  # only then does smg read prefill's answer
        prompts = msgspec.json.decode(request["prompt"])
        # smg pairs a prefill with a decode for each prompt that it sees.
        outer["prompt"] = (
            [text, *"-" * (len(prompts) - 1)] if type(prompts) is list and type(prompts[0]) is list else text
        )
    elif path == "/v1/responses":
        outer["input"] = text
    else:
        outer["messages"] = [{"role": "user", "content": text}]
    if path == "/v1/messages":
        outer["max_tokens"] = 1
    return msgspec.json.encode(outer)
