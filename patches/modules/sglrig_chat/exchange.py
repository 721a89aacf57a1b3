"""What the HTTP layer and the calls deeper in SGLang know of the request that they are serving."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .call_formats import CallFormat

Json = dict[str, Any]
Schemas = Mapping[str, object]  # of the tools, by name


@dataclass(frozen=True)
class Offer:
    """The tools that a request offers, and how the model may answer."""

    schemas: Schemas | None = None  # None where nothing tells
    one_call: bool = False
    or_json: bool = False  # an answer that is no call must fit a schema


@dataclass
class Exchange:
    only_the_prompt: bool = False  # it is answered with its prompt, and the model does not run
    cache_owner: bytes = b""  # whose prefixes it may share
    continues_an_answer: bool = False
    # Every reader of the output needs the same tools and format, or they could disagree on where a call ends.
    offer: Offer = Offer()
    call_format: CallFormat | None = None
    calls_grammar: Callable[[], Json] | None = None  # for the calls that may stand in a JSON answer's place
    response_format: Json | None = None  # of /v1/messages, in chat's form. Some releases drop it
    thinking_budget: int | None = None
    stops_spare_the_thought: bool = False
    exact_prompt: list[int] | None = None  # where the prompt's text would not give these tokens again
    engine_requests: list[Any] = field(default_factory=list)
    has_output: bool = False
    refusal: tuple[int, str] | None = None  # the engine's status and message, before any output
    stop_string: str | None = None
    reasoning_tokens: int | None = None
    remarks: Json = field(default_factory=dict)  # those that the proxy has not been sent yet


CURRENT: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


def offered() -> Offer:
    exchange = CURRENT.get()
    return exchange.offer if exchange else Offer()


def served_format() -> CallFormat | None:
    exchange = CURRENT.get()
    return exchange.call_format if exchange else None


def remark(**facts: object) -> None:
    if exchange := CURRENT.get():
        exchange.remarks.update(facts)


def keep_with(request: Any) -> None:
    """SGLang renders the prompt in a thread, which does not see `CURRENT`."""
    request._sglrig_exchange = CURRENT.get()


def exchange_of(request: Any) -> Exchange | None:
    exchange: Exchange | None = vars(request).get("_sglrig_exchange")
    return exchange or CURRENT.get()
