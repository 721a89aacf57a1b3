"""Errors in each API's own form, and in the words on which its clients act."""

import json
import re
from typing import Any

from aiohttp import web

Json = dict[str, Any]

TOO_LONG = "context_length_exceeded"
_CLAUDES_LONGEST_WAIT = 60  # seconds. Claude Code gives up on a longer Retry-After
_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
# SGLang's three refusals of a request that is past the context.
_PROMPT_TOO_LONG = re.compile(
    r"(?:input \((?:about )?|Input length \()(\d+) tokens\) "
    r"(?:is longer than the model's context length|exceeds the maximum allowed length) \((\d+)"
)
_NO_ROOM_TO_ANSWER = re.compile(
    r"maximum context length of (\d+) tokens.*?(\d+) tokens from the input messages and (\d+) tokens"
)
# With prefill and decode, smg quotes a worker's error in one of these forms, and may cut the quote short.
_QUOTED = re.compile(r'(?:data: |\w+ server error [^{]*)\{.*?"message": ?("(?:[^"\\]|\\.)*")')


class RefusedError(Exception):
    """An error of the proxy's own."""

    def __init__(self, status: int, message: str, wait: int = 1) -> None:
        super().__init__(message)
        self.status, self.message, self.wait = status, message, wait


def own(path: str, status: int, message: str, wait: int = 1) -> web.Response:
    wait = min(wait, _CLAUDES_LONGEST_WAIT) if path.startswith("/v1/messages") else wait
    headers = {"Retry-After": str(wait)} if status in (429, 502, 503) else {}
    return web.json_response(
        {"type": "error"} | document(path, status, message), status=status, headers=headers
    )


def restated(path: str, status: int, body: bytes) -> Json:
    """Puts an error of smg's or of a worker's in the API's form. It keeps the fields that it came with."""
    match _parsed(body):
        case {"error": {"message": str(message)} as error} as said:
            pass
        case {"error": str(message)} | {"message": str(message)} as said:
            error = {key: said[key] for key in ("param", "code") if key in said}
        case _:
            said, error, message = {}, {}, body.decode(errors="replace") or f"The router answered {status}."
    if quoted := _QUOTED.match(message):
        message = _parsed(quoted[1]) or message
    form = document(path, status, message)
    if path.startswith("/v1/messages"):
        return form
    return said | {"error": error | {key: value or error.get(key) for key, value in form["error"].items()}}


def document(path: str, status: int, message: str) -> Json:
    kind = _KINDS.get(status, "invalid_request_error" if status < 500 else "api_error")
    too_long = _as_anthropic_says(message)
    if path.startswith("/v1/messages"):
        return {"type": "error", "error": {"type": kind, "message": too_long or message}}
    return {"error": {"message": message, "type": kind, "param": None, "code": too_long and TOO_LONG}}


def last_event(path: str, error: Json, response_id: str = "resp_failed", number: int = 0) -> bytes:
    """Returns the event that ends a stream with an error."""
    if path == "/v1/responses":
        cause = {"code": error["code"] or "server_error", "message": error["message"]}
        response = {"id": response_id, "object": "response", "status": "failed", "output": [], "error": cause}
        event = {"type": "response.failed", "sequence_number": number, "response": response}
    else:
        event = {"type": "error", "error": error}
    name = f"event: {event['type']}\n" if path in ("/v1/responses", "/v1/messages") else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _as_anthropic_says(message: str) -> str | None:
    """Claude Code compacts on these words."""
    if found := _PROMPT_TOO_LONG.search(message):
        return f"prompt is too long: {found[1]} tokens > {found[2]} maximum"
    if found := _NO_ROOM_TO_ANSWER.search(message):
        return f"input length and `max_tokens` exceed context limit: {found[2]} + {found[3]} > {found[1]}"
    return None


def _parsed(body: bytes | str) -> Any:
    try:
        return json.loads(body)
    except ValueError:
        return None
