"""What a check is. It returns evidence and a symptom, and never explains them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from random import Random
from typing import Any, Literal

from sglrig.agent.canary.questions import CALL_MARKERS, THINK_MARKERS
from sglrig.verify.endpoint import Expected
from sglrig.verify.exchange import PATHS, Exchange
from sglrig.verify.replies import Json, Reply
from sglrig.verify.server import Server
from sglrig.verify.settings import ServerSettings

# The spelling that most servers understand: DeepSeek's name for it, and Qwen's.
ON: Json = {"chat_template_kwargs": {"thinking": True, "enable_thinking": True}}
OFF: Json = {"chat_template_kwargs": {"thinking": False, "enable_thinking": False}}
MAX_TOKENS = 4096
Need = Literal["thinks", "calls_tools", "keeps_reasoning", "keeps_calls", "trained"]  # of `Expected`
_ENDLESS = 200  # characters of whitespace in a row


class Symptom(Enum):
    TROUBLE = auto()  # the exchange says which
    UNLISTED_MODEL = auto()
    EMPTY = auto()
    WHITESPACE = auto()
    OUT_OF_TOKENS = auto()
    NO_THOUGHT = auto()
    STILL_THINKS = auto()
    SAME_EFFORT = auto()
    THINK_MARKER = auto()
    UNCLOSED = auto()
    CALL_MARKER = auto()
    DROPPED = auto()  # a part of the request had no effect
    BAD_CALL = auto()
    WRONG_FINISH = auto()
    WRONG_CHOICE = auto()
    LOST_NEEDLE = auto()
    MIXED = auto()
    SMALL_CONTEXT = auto()
    FEW_SLOTS = auto()
    CACHE_MISS = auto()
    USELESS_DRAFT = auto()


class Miss(Exception):
    """A sound model does this now and then."""

    def __init__(self, symptom: Symptom, detail: str) -> None:
        self.symptom, self.detail = symptom, detail


class Fault(Miss):
    """A sound server never does this, so no further sample is taken."""


class Skip(Exception):
    """The check cannot tell, for the reason given."""


@dataclass
class Attempt:
    """One sample of a check."""

    server: Server
    expected: Expected
    settings: ServerSettings
    stream: bool = False
    number: int = 0
    random: Random = field(default_factory=Random)
    last: Exchange | None = None
    shared: dict[str, "asyncio.Task[Exchange]"] | None = None  # requests whose reply serves several checks

    @property
    def max_tokens(self) -> int:
        return MAX_TOKENS if self.expected.thinks or self.expected.calls_tools else 256

    def code(self) -> str:
        return f"{self.random.choice('KMRVXZ')}{self.random.randrange(10_000, 100_000)}"

    async def send(self, api: str, body: Json) -> Reply:
        """Judges only whether a reply came."""
        body = {"model": self.expected.model, "stream": self.stream, **body}
        asked, key = (
            {} if self.shared is None else self.shared,
            repr((self.server.address, api, body, self.number)),
        )
        if key not in asked:
            asked[key] = asyncio.create_task(self.server.ask(PATHS[api], body))
        exchange = await asked[key]
        self.last, reply = exchange, exchange.reply
        written = reply.calls[-1].arguments if reply.calls else reply.content or reply.reasoning
        if len(written) - len(written.rstrip()) >= _ENDLESS and reply.finish in (None, "length"):
            raise Fault(Symptom.WHITESPACE, "the output runs on in whitespace")
        if exchange.trouble:
            raise Fault(Symptom.TROUBLE, exchange.said)
        return reply

    async def chat(self, said: str | list[Json], **fields: Any) -> Reply:
        messages = [user(said)] if isinstance(said, str) else list(said)
        usage = {"stream_options": {"include_usage": True}} if self.stream else {}
        return await self.send("chat", {"messages": messages, "max_tokens": self.max_tokens} | usage | fields)

    async def ask(self, said: str | list[Json], **fields: Any) -> Reply:
        """Returns a chat reply, which must be clean whatever else the check wants of it."""
        return self.clean(await self.chat(said, **fields))

    async def prompt_tokens(self, said: str | list[Json], **fields: Any) -> int:
        count = (await self.chat(said, max_tokens=1, **fields)).prompt_tokens
        if not count:
            raise Skip("the server reports no prompt token count")
        return count

    def clean(self, reply: Reply) -> Reply:
        for symptom, markers in ((Symptom.THINK_MARKER, THINK_MARKERS), (Symptom.CALL_MARKER, CALL_MARKERS)):
            if leaked := [marker for marker in markers if marker in reply.content]:
                raise Miss(symptom, f"the content holds the marker {leaked[0]}")
        if reply.reasoning.strip() and reply.reasoning.strip() == reply.content.strip():
            raise Miss(Symptom.UNCLOSED, "the answer only repeats a thought that was never closed")
        return self.filled(reply)

    def filled(self, reply: Reply) -> Reply:
        if reply.content.strip() or reply.calls:
            return reply
        if reply.finish != "length":
            raise Fault(Symptom.EMPTY, "the answer is empty")
        if reply.reasoning.strip():
            raise Miss(Symptom.OUT_OF_TOKENS, "the thought used up every token")
        raise Miss(Symptom.WHITESPACE, "every token was used, and nothing showed")


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Attempt], Awaitable[str | None]]  # may return what it saw
    needs: tuple[Need, ...] = ()
    after: str = "answer"  # skipped unless that check passed
    sampled: bool = False  # it judges the model's choices, so it reports a rate
    streams: bool = True
    gate: bool = False  # part of the smoke test: a sound server cannot fail it by chance. They share replies
    alone: bool = False


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["pass", "fail", "skip"]
    detail: str = ""
    symptom: Symptom | None = None
    exchange: Exchange | None = None  # the one that decided it
    passed: int = 0
    samples: int = 0
    seconds: float = 0


def user(text: str) -> Json:
    return {"role": "user", "content": text}
