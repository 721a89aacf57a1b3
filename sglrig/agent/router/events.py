"""Follows a stream of server-sent events, for its token counts and for whether it came to its end."""

import json
import re
from contextlib import suppress

from sglrig.agent.router import errors
from sglrig.agent.router.usage import tokens_in

_BROKEN = "The worker or the router stopped in the middle of the answer."
_ENDS = {
    "/v1/responses": re.compile(rb"event: response\.(?:completed|incomplete|failed)\n"),
    "/v1/messages": re.compile(rb"event: (?:message_stop|error)\n"),
}
_CHAT_ENDS = re.compile(rb"data: \[DONE]\n")
# smg ends a broken stream of /v1/responses with the chat API's error event.
_CHAT_ERROR = re.compile(rb'data: ?(\{"error".*)')
_USAGE = re.compile(rb'"usage": ?\{')  # inside a text, the quotes would be escaped
_RESPONSE_ID = re.compile(rb'"id": ?"(resp_[\w-]*)"')


class Events:
    def __init__(self, path: str, hides_usage: bool) -> None:
        """`hides_usage` leaves out the chat event that the proxy asked for, and the client did not."""
        self.tokens: dict[str, int] = {}
        self.has_ended = False
        self._path, self._hides_usage = path, hides_usage
        self._end = _ENDS.get(path, _CHAT_ENDS)
        self._begun, self._has_failed = b"", False
        self._count, self._id = 0, "resp_failed"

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
        error = errors.document(self._path, 502, f"{_BROKEN} {cause}".strip())["error"]
        return errors.last_event(self._path, error, self._id, self._count)

    def _followed(self, events: bytes) -> bytes:
        """Takes note of the events, and returns those that the client gets."""
        if not self._count and (found := _RESPONSE_ID.search(events)):
            self._id = found[1].decode()
        self._count += events.count(b"\n\n")
        self.has_ended = self.has_ended or bool(self._end.search(events))
        if _USAGE.search(events):
            return b"".join(one + b"\n\n" for one in events.split(b"\n\n")[:-1] if self._count_tokens(one))
        return events

    def _count_tokens(self, event: bytes) -> bool:
        """Returns whether the client gets the event."""
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            data = json.loads(event.partition(b"data: ")[2])
            self.tokens |= tokens_in((data.get("response") or data.get("message") or data)["usage"])
            return not (self._hides_usage and data["choices"] == [])
        return True


def _split_after_the_last_event(stream: bytes) -> tuple[bytes, bytes]:
    events, blank, rest = stream.rpartition(b"\n\n")
    return events + blank, rest
