"""The layer around SGLang's HTTP app that each generating request passes through.

It opens the proxy's envelope, puts the request in a form that SGLang serves whole, gives a refused stream
its status, and ends the work of a client that has hung up.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from . import (
    admission,
    budget,
    chat_api,
    engine,
    envelope,
    fields,
    messages_api,
    prompt_logprobs,
    remarks,
    request_log,
    responses_api,
)
from .exchange import CURRENT, Exchange, Json, Offer
from .reply import Reply, Rewrite, Send
from .switches import set_fields
from .thinking import can_think
from .thought_end import CLOSING
from .tool_detector import format_of
from .values import encoded

Receive = Callable[[], Awaitable[Json]]
App = Callable[[Json, Receive, Send], Awaitable[None]]
Adapt = Callable[[Json, bool, Exchange], Rewrite | None]

ONLY_THE_PROMPT = "sglrig_only_the_prompt"
STOPPING = "This worker is stopping, and takes no new request."  # the proxy then sends it again
# Each route's handler in the app's state, and what adapts its requests.
_ROUTES: dict[str, tuple[str, Adapt | None]] = {
    "/v1/chat/completions": ("openai_serving_chat", chat_api.adapt),
    "/v1/completions": ("openai_serving_completion", None),
    "/v1/responses": ("openai_serving_responses", responses_api.adapt),
    "/v1/messages": ("openai_serving_chat", messages_api.adapt),
    "/v1/messages/count_tokens": ("openai_serving_chat", messages_api.adapt),
}
_CHOICES = ("parallel_tool_calls", "tool_choice", "tool_choice.type", "tool_choice.disable_parallel_tool_use")
_FORMATS = ("response_format", "text.format", "output_config.format")
_CACHE = b"x-request-id-cache"  # the proxy sets it for a key whose prefixes are kept apart
_MALFORMED = (AttributeError, KeyError, TypeError, RecursionError)


def install(app: Any) -> None:
    """Puts the layer inside SGLang's own, so that it reads a request after it is decompressed."""
    app.add_middleware(Middleware)
    app.user_middleware.append(app.user_middleware.pop(0))


class Middleware:
    def __init__(self, app: App) -> None:
        self._app = app

    async def __call__(self, scope: Json, receive: Receive, send: Send) -> None:
        handler, adapt = _ROUTES.get(scope.get("path", ""), ("", None))
        server = scope.get("method") == "POST" and getattr(scope["app"].state, handler, None)
        if not server:
            return await self._app(scope, receive, send)
        request_id = dict(scope["headers"]).get(request_log.HEADER.encode(), b"").decode("latin-1")
        with request_log.logged(request_id, scope["path"]) as answered:
            return await self._serve(scope, receive, _reporting(send, answered), server, adapt)

    async def _serve(
        self, scope: Json, receive: Receive, send: Send, server: Any, adapt: Adapt | None
    ) -> None:
        if (body := await _read(receive)) is None:
            return None
        headers = dict(scope["headers"])
        exchange = Exchange(cache_owner=headers.get(_CACHE, b""))
        manager = server.tokenizer_manager
        reply = Reply(send, exchange, scope["path"], sends_remarks=remarks.WANTED in headers)
        if manager.gracefully_exit:  # SGLang would take it up even after its scheduler has ended
            return await reply.refuse(503, STOPPING)
        try:
            body, reply.rewrite = _prepared(scope["path"], body, server, adapt, exchange)
        except ValueError as refusal:
            return await reply.refuse(400, str(refusal))
        except _MALFORMED as error:
            return await reply.refuse(400, f"The request does not have this API's form: {error!r:.200}")
        engine.watch(manager)
        token = CURRENT.set(exchange)
        work = asyncio.ensure_future(self._app(scope, _replay(body), reply.send))
        CURRENT.reset(token)
        hang_up = asyncio.ensure_future(receive())
        try:
            ends: list[asyncio.Future[Any]] = [work, hang_up, reply.withheld]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if not reply.withheld.done():
                if not (work.done() or reply.is_complete):
                    return engine.abort(manager, exchange)
                await work
        finally:
            work.cancel()
            hang_up.cancel()
        if exchange.only_the_prompt and exchange.engine_requests:
            await reply.json(200, engine.prompt_of(manager, exchange.engine_requests[0]))
        elif not reply.has_begun and exchange.refusal:
            await reply.refuse(*exchange.refusal)
        return None


def _reporting(send: Send, answered: Callable[[int], None]) -> Send:
    status = 0

    async def forward(message: Json) -> None:
        nonlocal status
        status = message.get("status", status)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            answered(status)
        await send(message)

    return forward


def _prepared(
    path: str, raw: bytes, server: Any, adapt: Adapt | None, exchange: Exchange
) -> tuple[bytes, Rewrite | None]:
    body, manager = json.loads(raw), server.tokenizer_manager
    if not isinstance(body, dict):
        raise ValueError("The request must be a JSON object.")
    body = envelope.opened(body)
    exchange.only_the_prompt = bool(body.pop(ONLY_THE_PROMPT, False))
    exchange.call_format = format_of(server) if adapt else None
    adapt = adapt if adapt and can_think(server) else None
    fields.check(path, body, is_adapted=bool(adapt))
    if path == "/v1/responses" and not getattr(server, "enable_response_store", True):
        body["store"] = False  # the answer repeats it
    if manager.server_args.enable_cache_report:  # or each turn would look like a miss
        exchange.remarks |= remarks.on_the_conversation(body)
    rewrite = None
    if path == "/v1/completions":
        rewrite = prompt_logprobs.rewrite(body, manager.server_args.disaggregation_mode)
    if adapt:
        exchange.thinking_budget = budget.of(body, manager.server_args)
        exchange.stops_spare_the_thought = (
            getattr(server._reasoning_detector, "think_end_token", "") == CLOSING
        )
        rewrite = adapt(body, manager.model_config.is_multimodal, exchange)
    exchange.offer = _with_its_limits(exchange.offer, body)
    # A client that cuts a text in the middle of a character sends half of it again on every turn.
    prepared = encoded(body)
    admission.check_size(body, len(prepared), manager)
    return prepared, rewrite


def _with_its_limits(offer: Offer, body: Json) -> Offer:
    """Adds whether the model may call only once, and whether it may answer in JSON in place of a call."""
    said = set_fields(body, _CHOICES)
    one_call = said.get("parallel_tool_calls") is False or said.get("tool_choice.disable_parallel_tool_use")
    formats = set_fields(body, _FORMATS).values()
    is_json = any(one.get("type") in ("json_schema", "json_object") for one in formats if one)
    may_call = body.get("tools") and said.get("tool_choice.type", said.get("tool_choice", "auto")) == "auto"
    return replace(offer, one_call=bool(one_call), or_json=bool(is_json and may_call))


async def _read(receive: Receive) -> bytes | None:
    """Returns None if the client hangs up first."""
    parts = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)
    return None


def _replay(body: bytes) -> Receive:
    """The app never hears of a hang-up. It is cancelled instead."""
    messages: asyncio.Queue[Json] = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": body})
    return messages.get
