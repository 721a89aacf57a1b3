"""What the HTTP layer and the calls deeper in SGLang know of the request that they are serving."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .call_formats import CallFormat

Json = dict[str, Any]
Schemas = Mapping[str, object]  # of the tools, by name


@dataclass
class Exchange:
    only_the_prompt: bool = False  # it is answered with its prompt, and the model does not run
    continues_an_answer: bool = False
    # Every reader of the output needs the same tools and format, or they could disagree on where a call ends.
    schemas: Schemas | None = None
    call_format: CallFormat | None = None
    engine_requests: list[Any] = field(default_factory=list)
    has_output: bool = False
    refusal: tuple[int, str] | None = None  # the engine's status and message, before any output
    stop_string: str | None = None
    reasoning_tokens: int | None = None


CURRENT: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


def offered_schemas() -> Schemas | None:
    exchange = CURRENT.get()
    return exchange.schemas if exchange else None


def served_format() -> CallFormat | None:
    exchange = CURRENT.get()
    return exchange.call_format if exchange else None
