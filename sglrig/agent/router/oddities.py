"""Says what is odd about an answer: what an owner would want to know, although its status is 200."""

from sglrig.agent.router.record import ODD, Record
from sglrig.agent.router.replies import ClientReply

_TOKENS_OF_NO_THOUGHT = 3  # blank lines, and the marker that closes it
_SHORTEST_JUDGED_PROMPT = 1024  # tokens. A cache keeps whole pages, of up to 256
_MOST_CONVERSATIONS = 10_000


class Oddities:
    def __init__(self) -> None:
        self._last_turns: dict[object, tuple[int, int]] = {}  # a conversation's turns and its prompt's tokens

    def of(self, record: Record, reply: ClientReply, is_abandoned: bool) -> list[str]:
        remarks, is_whole = reply.remarks, bool(reply.finish_reason and not record.error)
        thinks = reply.has_thought or (record.reasoning_tokens or 0) > _TOKENS_OF_NO_THOUGHT
        is_cut = reply.finish_reason == "length" and record.ended_by in (None, "limit")
        found = {
            "empty": not (reply.has_answer or reply.calls),
            "cut": is_cut,
            "no-thought": record.thinking and not thinks and (reply.has_answer or reply.calls or not is_cut),
            "half-call": remarks.get("half_call") or reply.has_half_a_call,
            "repaired-call": reply.calls and remarks.get("repaired_call"),
            "cache-miss": self._misses_the_cache(record, reply),
        }
        return [
            kind for kind in ODD if (is_whole and found.get(kind)) or (is_abandoned and kind == "abandoned")
        ]

    def _misses_the_cache(self, record: Record, reply: ClientReply) -> bool:
        """Whether a conversation's later turn found less than half of the turn before it in the cache."""
        if not ("conversation" in reply.remarks and record.prompt_tokens):
            return False
        name, turns = (record.key, record.model, reply.remarks["conversation"]), reply.remarks["turns"]
        earlier_turns, earlier_tokens = self._last_turns.pop(name, (turns, 0))
        self._last_turns[name] = turns, record.prompt_tokens
        if len(self._last_turns) > _MOST_CONVERSATIONS:
            del self._last_turns[next(iter(self._last_turns))]
        goes_on = turns > earlier_turns and record.prompt_tokens > earlier_tokens >= _SHORTEST_JUDGED_PROMPT
        return goes_on and (record.cached_tokens or 0) < earlier_tokens / 2
