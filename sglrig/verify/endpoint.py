"""What is asked, and what is expected of it: from a host's plan, or from a URL and flags."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from sglrig.base.errors import Refused
from sglrig.plan.model import Model, Plan, Router
from sglrig.verify.key import VARIABLE

_ROUTES = ("/chat/completions", "/models", "/v1")


@dataclass(frozen=True)
class Address:
    url: str  # as its owner knows it
    tunnel: str = ""  # where it is reached from here, if that differs
    key: str = field(default="", repr=False)

    @property
    def from_here(self) -> str:
        return self.tunnel or self.url


@dataclass(frozen=True)
class Expected:
    model: str | None = None  # None: the first that the server lists
    thinks: bool | None = True  # None: only if its replies show reasoning
    calls_tools: bool = True
    efforts: list[str] | None = None  # None: those of the shipped profile that has this model
    concurrency: int = 4
    prompt_tokens: int = 24_000  # a coding agent's instructions, tools and first few files
    output_tokens: int = 32_000  # what opencode and Claude Code reserve for an answer
    thinking_switch: bool = True
    keeps_reasoning: bool = True
    keeps_calls: bool = True
    trained: bool = True
    keeps_conversations: bool = True  # whether each of a conversation's turns reaches the same prefix cache

    @classmethod
    def of(cls, model: Model, router: Router) -> "Expected":
        caches = sum(one.role != "decode" for one in model.workers)
        facts: dict[str, Any] = {"keeps_conversations": caches == 1 or router.flags.get("policy") == "manual"}
        facts |= model.model_dump(
            include={"calls_tools", "efforts", "thinking_switch", "keeps_reasoning", "keeps_calls", "trained"}
        )
        return cls(model.name, model.thinks or None, **facts)


@dataclass(frozen=True)
class Endpoint:
    address: Address
    expected: Expected = Expected()
    workers: list[Address] = field(default_factory=list)  # none: those that the router lists
    plan: Plan | None = None
    model: Model | None = None
    release: str | None = None  # its id
    context: int | None = None  # once the server has said

    @property
    def model_name(self) -> str:
        return str(self.expected.model)

    @property
    def title(self) -> str:
        return self.plan.host if self.plan else self.address.url

    @property
    def on_cpu(self) -> bool:
        return bool(self.plan and not self.plan.card.sm)

    @property
    def which_model(self) -> str:
        """Returns the words that a message needs on a host with several models."""
        return f" for {self.expected.model}" if self.plan and self.plan.models[1:] else ""


def base_url(typed: str) -> str:
    """Returns the server's root, from a URL with or without /v1."""
    example = "write it as in http://127.0.0.1:30000"
    try:
        parts = urlsplit(typed.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise Refused("the URL's host or port is not valid", example) from None
    if "@" in parts.netloc or parts.query:
        raise Refused("the URL holds a login or a query, which would be printed", f"put a key in {VARIABLE}")
    if not sound or " " in typed.strip() or not typed.strip().isprintable():
        raise Refused(f"{typed!r} is not an http or https URL", example)
    path = parts.path.rstrip("/")
    for route in _ROUTES:
        path = path.removesuffix(route)
    return f"{parts.scheme}://{parts.netloc}{path}"
