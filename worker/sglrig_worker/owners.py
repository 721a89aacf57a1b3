"""Gives each named key a prefix cache and a response store of its own. The proxy's headers say whose."""

import hashlib
from collections.abc import Iterator, Mapping, MutableMapping
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

# smg passes on only a few headers, and among them all that begin like these.
OWNER_HEADER, CACHE_HEADER = "x-request-id-owner", "x-request-id-cache"

_owner, _cache = ContextVar("owner", default=""), ContextVar("cache", default="")


class OwnedStore(MutableMapping[str, Any]):
    """A dict in which each owner sees only its own entries."""

    def __init__(self) -> None:
        self._by_owner: dict[str, dict[str, Any]] = {}

    @property
    def _own(self) -> dict[str, Any]:
        return self._by_owner.setdefault(_owner.get(), {})

    def __getitem__(self, key: str) -> Any:
        return self._own[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._own[key] = value

    def __delitem__(self, key: str) -> None:
        del self._own[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)


def enter(headers: Mapping[str, str], state: Any) -> None:
    """Notes whose request this task serves. `state` is that of SGLang's app."""
    _owner.set(headers.get(OWNER_HEADER, ""))
    _cache.set(headers.get(CACHE_HEADER, ""))
    if chat := getattr(state, "openai_serving_chat", None):
        _salt_requests_of(chat.tokenizer_manager.__class__)
    if responses := getattr(state, "openai_serving_responses", None):
        _divide_stores_of(responses)


@cache
def _salt_requests_of(manager: Any) -> None:
    """Salts at the engine, since not every API of every release has a field for it."""
    generate = manager.generate_request

    @wraps(generate)
    def salted(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if salt := _cache.get():
            field = "cache_salt" if hasattr(request, "cache_salt") else "extra_key"
            setattr(request, field, _mixed(salt, getattr(request, field)))
        return generate(self, request, *args, **kwargs)

    manager.generate_request = salted


def _mixed(salt: str, clients: object) -> object:
    if isinstance(clients, list):
        return [_mixed(salt, one) for one in clients]
    return hashlib.sha256(ascii([salt, clients or ""]).encode()).hexdigest()


@cache
def _divide_stores_of(responses: Any) -> None:
    stores = [name for name, value in vars(responses).items() if name.endswith("_store") and value == {}]
    if "response_store" not in stores:
        raise RuntimeError("sglrig cannot find this SGLang's response store, to keep the API keys apart")
    for name in stores:
        setattr(responses, name, OwnedStore())
