"""Follows a stream of server-sent events, for its reply and for whether it came to its end."""

import re

from sglrig.agent.router import errors
from sglrig.agent.router.replies import ClientReply

_BROKEN = "The worker or the router stopped in the middle of the answer."
_ENDS = {
    "/v1/responses": re.compile(rb"event: response\.(?:completed|incomplete|failed)\n"),
    "/v1/messages": re.compile(rb"event: (?:message_stop|error)\n"),
}
_CHAT_ENDS = re.compile(rb"data: \[DONE]\n")
# smg ends a broken stream of /v1/responses with the chat API's error event.
_CHAT_ERROR = re.compile(rb'data: ?(\{"error".*)')
_REMARKS = b": sglrig "
# These come before the first token, and repeat all of the request's tools.
_OPENINGS = (b"event: response.created\n", b"event: response.in_progress\n")
_RESPONSE_ID = re.compile(rb'"id": ?"(resp_[\w-]*)"')


class Events:
    def __init__(self, path: str, reply: ClientReply, hides_usage: bool) -> None:
        """`hides_usage` leaves out the chat event that the proxy asked for, and the client did not."""
        self.has_ended = False
        self._path, self._reply, self._hides_usage = path, reply, hides_usage
        self._end = _ENDS.get(path, _CHAT_ENDS)
        self._begun, self._has_failed, self._count = b"", False, 0

    def whole(self, chunk: bytes) -> bytes:
        """Returns the events that the chunk completes. Half an event would spoil an error after it."""
        if self._has_failed:
            return b""
        events, self._begun = _split_after_the_last_event(self._begun + chunk)
        if self._path == "/v1/responses" and (error := _CHAT_ERROR.search(events)):
            before = self._followed(_split_after_the_last_event(events[: error.start()])[0])
            cause = errors.restated(self._path, 502, error[1])["error"]["message"]
            last = b"" if self.has_ended else self.failure(cause)
            self.has_ended = self._has_failed = True
            return before + last
        return self._followed(events)

    def failure(self, cause: str = "") -> bytes:
        message = f"{_BROKEN} {cause}".strip()
        self._reply.error = self._reply.error or message
        error = errors.document(self._path, 502, message)["error"]
        return errors.last_event(self._path, error, self._reply.id or "resp_failed", self._count)

    def _followed(self, events: bytes) -> bytes:
        """Takes note of the events, and returns those that the client gets."""
        self.has_ended = self.has_ended or bool(self._end.search(events))
        kept = list(filter(self._is_the_clients, events.split(b"\n\n")[:-1]))
        self._count += len(kept)
        return b"\n\n".join([*kept, b""])

    def _is_the_clients(self, event: bytes) -> bool:
        if event.startswith(_REMARKS):
            self._reply.read_remarks(event[len(_REMARKS) :])
            return False
        if event.startswith(_OPENINGS):
            self._reply.id = found[1].decode() if (found := _RESPONSE_ID.search(event)) else None
            return True
        data = self._reply.read(event.partition(b"data: ")[2])
        return not (self._hides_usage and data.get("choices") == [] and data.get("usage"))


def _split_after_the_last_event(stream: bytes) -> tuple[bytes, bytes]:
    events, blank, rest = stream.rpartition(b"\n\n")
    return events + blank, rest
