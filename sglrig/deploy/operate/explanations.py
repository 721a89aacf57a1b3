"""Puts a request's record into words: why it thought or did not, and what is odd about it."""

from sglrig.agent.router.record import Record


def thinking(record: Record) -> str:
    if record.thinking is None:
        return ""
    how = "by default" if record.thinking_set_by == "default" else f"set by {record.thinking_set_by}"
    effort = f", at effort {record.effort}" if record.effort else ""
    return f"{'on' if record.thinking else 'off'}, {how}{effort}"


def reasons(record: Record) -> list[str]:
    """Returns a sentence for each kind of odd, and the error."""
    sentences = {
        "empty": _why_empty(record),
        "cut": f"it reached {_limit(record)}",
        "no-thought": f"the model wrote no thought, although thinking was {thinking(record)}",
        "half-call": f"{_ending(record)} before a tool call was whole, so that call cannot be run",
        "repaired-call": "a call was malformed or inside the thought, and the client got it whole",
        "cache-miss": (
            f"only {record.cached_tokens or 0:,} of its {record.prompt_tokens or 0:,} prompt tokens were "
            f"cached, "
            "although it went on from an earlier turn. The prompt's beginning changed, "
            "or the cache had lost it"
        ),
        "abandoned": (
            f"the client hung up after {record.seconds or 0:.1f} s, "
            f"{'during the answer' if record.first_token_seconds else 'before any of the answer was sent'}"
        ),
    }
    return [*(f"{kind}: {sentences.get(kind, '')}" for kind in record.odd), *filter(None, [record.error])]


def _why_empty(record: Record) -> str:
    if record.reasoning_tokens:
        return f"{_ending(record)} after {record.reasoning_tokens:,} tokens of thought, before any answer"
    return f"{_ending(record)} after {record.output_tokens or 0:,} tokens, with no answer among them"


def _ending(record: Record) -> str:
    ways = {"stop string": "a stop string ended the output", "server": "the server ended the output"}
    usual = f"it reached {_limit(record)}" if "cut" in record.odd else "the model ended its turn"
    return ways.get(record.ended_by or "", usual)


def _limit(record: Record) -> str:
    # /v1/responses keeps two tokens of a limit back.
    is_the_clients = record.max_tokens and (record.output_tokens or 0) >= record.max_tokens - 2
    return (
        f"the client's limit of {record.max_tokens:,} tokens"
        if is_the_clients
        else "the server's limit on its length"
    )
