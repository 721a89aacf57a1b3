"""Divides conversations among the workers, and keeps each on the worker that has its prefix.

smg's own choice goes by a request's beginning, which all the conversations of an agent share. It can also
pin a routing key to a worker, so the proxy gives each conversation a key.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from sglrig.agent.router.envelope import Fields

HEADER = "x-smg-routing-key"
_MOST_CONVERSATIONS = 10_000
_ACTIVE_SECONDS = 900  # for which a conversation that has gone on is expected to go on again
_INSTRUCTIONS = ("system", "developer")  # they may hold a date, or Claude Code's billing line


class _Part(msgspec.Struct):
    text: str = ""


class _Turn(msgspec.Struct):
    role: str = ""
    content: str | list[_Part] | None = None


def conversation_in(request: Fields) -> str:
    """Names a request's conversation: by the response that it continues, or by what the user said first.

    Without either, the name is empty.
    """
    said: list[str] = []
    with suppress(msgspec.ValidationError):
        if continued := msgspec.json.decode(request.get("previous_response_id", b"null"), type=str | None):
            return _digest(continued)
        turns = request.get("messages") or request.get("input") or b"[]"
        listed = msgspec.json.decode(turns, type=str | list[msgspec.Raw])
        if isinstance(listed, str):
            return _digest(listed)
        for turn in (msgspec.json.decode(one, type=_Turn) for one in listed):
            if turn.role == "user":
                parts = turn.content or ""
                said += [parts] if isinstance(parts, str) else [part.text for part in parts]
            elif turn.role not in _INSTRUCTIONS and said:
                break
    return _digest("".join(said)) if any(said) else ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(slots=True, eq=False)
class Conversation:
    model: str
    key: str
    worker: str | None = None  # as smg names it
    turns: int = 0
    running: int = 0
    ended: float = 0


class Affinity:
    def __init__(self, replicas: Mapping[str, int]) -> None:
        """`replicas` counts the workers of each model that has several of the role both."""
        self._replicas = replicas
        self._known: dict[tuple[str, str], Conversation] = {}  # by their names, oldest first
        self._keys: dict[str, dict[str, str]] = {model: {} for model in replicas}  # a key for each worker
        self._active: set[Conversation] = set()

    def begin(self, model: str, name: str) -> Conversation:
        """Counts a request of the conversation. `end` must follow."""
        conversation = self._known.get((model, name)) or self._placed(model, name)
        self._remember(name, conversation)
        conversation.turns, conversation.running = conversation.turns + 1, conversation.running + 1
        if model in self._replicas:
            self._active.add(conversation)
        return conversation

    def note_worker(self, conversation: Conversation, worker: str) -> None:
        """Learns where smg has pinned a key. It moves one whose worker is down or overloaded."""
        conversation.worker, keys = worker, self._keys.get(conversation.model, {})
        for former in [one for one, key in keys.items() if key == conversation.key and one != worker]:
            del keys[former]
        keys.setdefault(worker, conversation.key)

    def end(self, conversation: Conversation, response_id: str | None) -> None:
        """A response's id names its conversation too, since only the worker that has it can continue it."""
        conversation.running, conversation.ended = conversation.running - 1, time.monotonic()
        if response_id:
            self._remember(_digest(response_id), conversation)

    def _placed(self, model: str, name: str) -> Conversation:
        """Gives a new conversation a key of the worker that has the fewest. Equals take turns.

        Until each worker has a key, it gets a new one, which smg pins to the worker with the fewest requests.
        """
        since, keys = time.monotonic() - _ACTIVE_SECONDS, self._keys.get(model, {})
        self._active = {one for one in self._active if one.running or (one.turns > 1 and one.ended > since)}
        if len(keys) < self._replicas.get(model, 1):
            return Conversation(model, name)
        counts = Counter(one.worker for one in self._active if one.model == model)
        worker = min(keys, key=counts.__getitem__)
        keys[worker] = keys.pop(worker)
        return Conversation(model, keys[worker], worker)

    def _remember(self, name: str, conversation: Conversation) -> None:
        self._known.pop((conversation.model, name), None)
        self._known[conversation.model, name] = conversation
        if len(self._known) > _MOST_CONVERSATIONS:
            del self._known[next(iter(self._known))]
