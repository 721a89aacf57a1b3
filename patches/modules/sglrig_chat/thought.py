"""A thought that has not met its `</think>` yet, and what it turns out to be if the output ends first."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import Any

from .call_formats import CallFormat
from .json_calls import reader_for


class Ending(Enum):
    END_OF_SEQUENCE = auto()
    CUT = auto()  # by the token limit, a stop string, or a stop token that the client chose


def ending(finish_reason: Mapping[str, Any] | None, end_token: int | None, stops: Collection[int]) -> Ending:
    if not finish_reason or finish_reason["type"] != "stop":
        return Ending.CUT
    matched = finish_reason.get("matched")
    by_client = isinstance(matched, str) or (matched in stops and matched != end_token)
    return Ending.CUT if by_client else Ending.END_OF_SEQUENCE


class Thought:
    """A call inside it is held back: it is a draft if the thought goes on, and real if the output ends."""

    def __init__(self, form: CallFormat) -> None:
        self._reader = reader_for(form, all_prose=True)
        self._prose: list[str] = []
        self._held: list[str] = []
        self._held_length = 0

    def add(self, text: str) -> str:
        """Returns the reasoning that can be sent now."""
        self._prose.append(self._reader.feed(text)[0])
        if not (self._held or self._reader.undecided):
            return text
        self._held.append(text)
        self._held_length += len(text)
        return self._release(self._held_length - self._reader.undecided)

    def close(self) -> str:
        return self._release(self._held_length)

    def end(self, how: Ending | None) -> tuple[str, str]:
        """The rest of the reasoning, and the answer. `how` is None where nothing tells."""
        self._prose.append(self._reader.feed("", last=True)[0])
        if how is Ending.CUT or self._reader.cut_off:
            return self.close(), ""
        if self._reader.ends_in_a_call:
            return self._release(self._held_length - self._reader.undecided), self.close()
        return self.close(), "".join(self._prose).lstrip("\n") if how else ""

    def _release(self, length: int) -> str:
        if length <= 0:
            return ""
        held = "".join(self._held)
        self._held = [held[length:]] if length < len(held) else []
        self._held_length -= length
        return held[:length]
