"""Carries a request through smg as the text of one message. The patched worker opens it.

smg reads a request into types of its own. It would drop some fields, refuse some and add others.
"""

import msgspec

MARK = b"sglrig-envelope:"
PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens")
# smg sends a request to the worker that has seen its text's beginning, so what never changes comes first.
_FIRST = ("tools", "instructions", "system", "messages", "input")

Fields = dict[str, msgspec.Raw]
_decoder = msgspec.json.Decoder(Fields)


def fields(body: bytes | str) -> Fields:
    """Splits a JSON object, and leaves each value as it was written. Raises ValueError for other text."""
    return _decoder.decode(body)


def sealed(path: str, request: Fields) -> bytes:
    ordered = {key: request[key] for key in _FIRST if key in request} | request
    text = (MARK + msgspec.json.encode(ordered)).decode()
    outer: dict[str, object] = {key: request[key] for key in ("model", "stream") if key in request}
    if path == "/v1/responses":
        outer["input"] = text
    else:
        outer["messages"] = [{"role": "user", "content": text}]
    if path == "/v1/messages":
        outer["max_tokens"] = 1
    return msgspec.json.encode(outer)
