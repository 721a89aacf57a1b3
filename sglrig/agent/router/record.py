"""What is kept of one request. It holds none of the request's text."""

import re
from dataclasses import dataclass, field

ODD = ("empty", "cut", "no-thought", "half-call", "repaired-call", "cache-miss", "abandoned")
# Cached tokens are among the prompt's, and reasoning tokens among the output's.
TOKEN_COUNTS = ("prompt_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
HUNG_UP = 499  # nginx's status for a client that left before it had one
ROUTER_STOPPED = "The router stopped before the answer had ended."
_DETAILS = re.compile(r"[{\[\n]|:\s")
_QUOTE = re.compile(r"""(?<!\w)(['"`])(.*\1|.*)""")
_INVALID_FIELD = re.compile(r"'loc': \('body'[^\n]{0,300}?'(\w{1,40})'\), 'msg'")


@dataclass(slots=True)
class Record:
    number: int  # its arrival, in microseconds since 1970. No two have the same
    id: str
    api: str
    client: str | None = None
    key: str | None = None
    model: str | None = None
    status: int | None = None
    error: str | None = None
    response_id: str | None = None
    worker: str | None = None
    attempts: int = 0
    thinking: bool | None = None
    thinking_set_by: str | None = None
    effort: str | None = None
    max_tokens: int | None = None
    finish_reason: str | None = None  # in the chat API's words
    ended_by: str | None = None  # model, stop string, limit or server
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    output_tokens: int | None = None
    first_token_seconds: float | None = None
    seconds: float | None = None  # None while it runs, and if the router was killed meanwhile
    odd: list[str] = field(default_factory=list)

    @property
    def time(self) -> float:
        return self.number / 1e6


def without_quotes(error: str) -> str:
    """Returns an error's first clause, less what it quotes. The rest may repeat a request's text."""
    clause = _QUOTE.sub("...", _DETAILS.split(error[:1000], maxsplit=1)[0].rstrip(": "))
    fields = ", ".join(dict.fromkeys(_INVALID_FIELD.findall(error[:10_000])))
    return f"{clause} in {fields}" if fields else clause
