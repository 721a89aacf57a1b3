"""What a server says of itself: SGLang's /server_info, llama.cpp's /props, and a router's /workers."""

from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from sglrig.base.errors import Refused
from sglrig.verify.endpoint import Address, base_url
from sglrig.verify.server import Pair, Server

_MOST_WORKERS = 16


def _at(*paths: str | tuple[Any, ...]) -> Any:
    choices = (AliasPath(*path) if isinstance(path, tuple) else path for path in paths)
    return Field(None, validation_alias=AliasChoices(*choices))


class ServerSettings(BaseModel):
    """None: the server does not say. No other field is kept, since one of them may be its key."""

    route: str = "/v1/models"
    engine: Literal["SGLang", "llama.cpp"] | None = None
    version: str | None = _at("version", "build_info")
    model_path: str | None = None
    chat_template: str | None = None  # SGLang: only one that overrides the model's
    reasoning_parser: str | None = None
    tool_call_parser: str | None = None
    longest_prompt: int | None = _at("max_req_input_len")
    window: int | None = _at(("default_generation_settings", "n_ctx"), "context_length")
    slots: int | None = _at(
        ("internal_states", 0, "effective_max_running_requests_per_dp"), "max_running_requests", "total_slots"
    )
    page_size: int | None = None
    disable_radix_cache: bool | None = None
    mamba_radix_cache_strategy: str | None = None
    enable_cache_report: bool | None = None
    speculative_algorithm: str | None = None
    dp_size: int | None = None
    disaggregation_mode: str | None = None
    disaggregation_bootstrap_port: int | None = None

    @property
    def context(self) -> int | None:
        """Returns the longest prompt. SGLang's is the lesser of its window and its KV cache."""
        return self.longest_prompt or self.window


async def read_settings(server: Server) -> ServerSettings:
    for route, engine, proof in (
        ("/server_info", "SGLang", "model_path"),
        ("/get_server_info", "SGLang", "model_path"),
        ("/props", "llama.cpp", "total_slots"),
    ):
        exchange = await server.ask(route)
        if not exchange.trouble and proof in exchange.document:
            try:
                return ServerSettings.model_validate(exchange.document | {"route": route, "engine": engine})
            except ValidationError:
                break
    return ServerSettings()


async def listed_workers(router: Server, model: str | None = None) -> list[Address] | None:
    """Returns a router's workers for a model, or None if it is no router. It may not name another machine."""
    exchange = await router.ask("/workers")
    if exchange.trouble or not isinstance(listed := exchange.document.get("workers"), list):
        return None
    own = [one for one in listed if model and isinstance(one, dict) and one.get("model_id") == model]
    found = []
    for entry in (own or listed)[:_MOST_WORKERS]:
        try:
            url = base_url(entry["url"][:200])
        except (Refused, LookupError, TypeError, AttributeError):
            continue
        if urlsplit(url).hostname == urlsplit(router.address.url).hostname:
            found.append(Address(url))
    return found


def past_the_router(workers: list[tuple[Server, ServerSettings]]) -> Server | None:
    by_mode = {settings.disaggregation_mode: (server, settings) for server, settings in workers}
    if {"prefill", "decode"} <= by_mode.keys():
        prefill, its = by_mode["prefill"]
        host = urlsplit(prefill.address.url).hostname
        bootstrap = {"bootstrap_host": host, "bootstrap_port": its.disaggregation_bootstrap_port}
        return Pair(by_mode["decode"][0], prefill, bootstrap)
    return next((by_mode[mode][0] for mode in by_mode if mode not in ("prefill", "decode")), None)
