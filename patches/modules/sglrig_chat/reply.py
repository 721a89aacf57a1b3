"""The app's answer on its way to the client. Its status waits until the engine has taken the request."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from . import remarks
from .exchange import Exchange, Json

Send = Callable[[Json], Awaitable[None]]


@dataclass(frozen=True)
class Rewrite:
    """`change` edits an answer or an event that holds one of `words`, and returns the events to send."""

    words: tuple[bytes, ...]
    change: Callable[[Json], list[Json]]


class Reply:
    def __init__(self, send: Send, exchange: Exchange, path: str, sends_remarks: bool) -> None:
        self.rewrite: Rewrite | None = None
        self.has_begun = self.is_complete = False
        # Done when the app has ended an answer that a refusal replaces. It would linger for two seconds.
        self.withheld: asyncio.Future[None] = asyncio.Future()
        self._send, self._exchange, self._path = send, exchange, path
        self._sends_remarks = sends_remarks
        self._start: Json = {}
        self._held: list[bytes] = []

    async def send(self, message: Json) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            return
        body, more = message.get("body", b""), message.get("more_body", False)
        if self.rewrite and any(word in body for word in self.rewrite.words):
            body = _rewritten(body, self.rewrite)
        if not self.has_begun:
            self._held.append(body)
            if self._exchange.refusal and not more:
                self.withheld.set_result(None)
            if self._exchange.refusal or (more and not self._exchange.has_output):
                return
            body, self.has_begun = b"".join(self._held), True
            headers = [pair for pair in self._start["headers"] if pair[0] != b"content-length"]
            length = [] if more else [(b"content-length", b"%d" % len(body))]
            headers += length + remarks.as_headers(self._new_remarks())
            await self._send(self._start | {"headers": headers})
        elif self._exchange.remarks:
            body = remarks.as_comment(self._new_remarks()) + body
        self.is_complete = not more
        await self._send(message | {"body": body})

    def _new_remarks(self) -> Json:
        new, self._exchange.remarks = self._exchange.remarks, {}
        return new if self._sends_remarks else {}

    async def refuse(self, status: int, message: str) -> None:
        kind = "invalid_request_error" if status < 500 else "api_error"
        error = {"message": message, "type": kind, "param": None, "code": status}
        if self._path.startswith("/v1/messages"):
            await self.json(status, {"type": "error", "error": {"type": kind, "message": message}})
        else:  # SGLang's chat errors have these fields at the top
            await self.json(status, {"object": "error", **error, "error": error})

    async def json(self, status: int, document: Json) -> None:
        body = json.dumps(document).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})


def _rewritten(body: bytes, rewrite: Rewrite) -> bytes:
    """SGLang sends an answer, or an event, in one piece."""
    if body.startswith(b"{"):
        document = json.loads(body)
        rewrite.change(document)
        return _compact(document)
    kept = []
    for event in filter(None, body.split(b"\n\n")):
        name, data, text = event.partition(b"data: ")
        if not text.startswith(b"{"):
            kept.append(event)
            continue
        for document in rewrite.change(json.loads(text)):
            kept.append((name and f"event: {document['type']}\n".encode()) + data + _compact(document))
    return b"".join(event + b"\n\n" for event in kept)


def _compact(document: Json) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
