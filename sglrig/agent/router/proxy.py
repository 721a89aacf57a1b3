"""Passes the clients' requests on to smg, and counts them.

With a key it passes only the clients' routes, since smg opens its control routes to any key it knows.
"""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from aiohttp import (
    ClientError,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    TCPConnector,
    web,
)
from yarl import URL

from sglrig.agent.router import REQUEST_ID, errors, request_log
from sglrig.agent.router.events import Events
from sglrig.agent.router.forwarding import Asked, passed, prepared
from sglrig.agent.router.keys import Caller, Keys
from sglrig.agent.router.usage import Usage, tokens_in

ROUTES = {
    "/v1/models": "GET",
    "/v1/chat/completions": "POST",
    "/v1/completions": "POST",
    "/v1/responses": "POST",
    "/v1/messages": "POST",
    "/v1/messages/count_tokens": "POST",
}
LARGEST_REQUEST = 64 * 2**20


class Proxy:
    def __init__(
        self,
        upstream: str,
        key: Callable[[], str] | None,
        *,
        named_keys: str = "",
        usage: Usage | None = None,
        model: str = "",
        envelope: bool = False,
        models: Sequence[str] = (),
    ) -> None:
        """Sets up the routes. `key` is asked at each request, so a new one needs no restart."""
        self._upstream, self._envelope = upstream, envelope
        self._models = list(models or filter(None, [model]))
        self._keys, self._passes_all = Keys(key, named_keys), key is None
        self._usage = usage or Usage()
        self.app = web.Application()
        request_log.install(self.app)
        self.app.cleanup_ctx.append(self._connected)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _connected(self, _app: web.Application) -> AsyncIterator[None]:
        # An answer may take hours, and any number of them run at once.
        async with ClientSession(
            connector=TCPConnector(limit=0),
            timeout=ClientTimeout(),
            cookie_jar=DummyCookieJar(),
            skip_auto_headers=["Accept-Encoding"],
        ) as self._session:
            yield

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if not (caller := self._keys.caller(request.headers)):
            return errors.own(request.path, 401, "The API key is missing or wrong.")
        if ROUTES.get(request.path) == request.method == "POST":
            return await self._counted(request, caller)
        if self._passes_all or ROUTES.get(request.path) == request.method:
            return await self._forward(request, None)
        return errors.own(request.path, 404, f"This server has only {', '.join(ROUTES)}.")

    async def _counted(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        request[request_log.ABOUT] = f", key {caller.name}"
        totals, running = self._usage.totals[caller.name], self._usage.running
        if caller.limit and running[caller.name] >= caller.limit:
            totals["limited"] += 1
            message = f"The key {caller.name} has reached its limit of concurrent requests, {caller.limit}."
            return errors.own(request.path, 429, message)
        totals["requests"] += 1
        running[caller.name] += 1
        try:
            return await self._forward(request, totals.update)
        finally:
            running[caller.name] -= 1

    async def _forward(
        self, request: web.Request, count: Callable[[dict[str, int]], None] | None
    ) -> web.StreamResponse:
        """`count` gets the tokens of a request to one of the APIs. Any other passes as it is."""
        try:
            answer, asked = await self._send(request, is_api=count is not None)
            async with answer:
                if count is None:
                    return await _relayed(request, answer, None)
                if answer.status >= 400:
                    return self._refusal(request, answer, await answer.read(), asked)
                if answer.content_type == "application/json":
                    return _whole(answer, await answer.read(), count)
                events = Events(request.path, asked.hides_usage)
                try:
                    return await _relayed(request, answer, events)
                finally:
                    count(events.tokens)
        except _RefusedError as refused:
            return errors.own(request.path, *refused.args)
        except (ClientError, ConnectionError):
            return errors.own(request.path, 502, "The router does not answer.")

    async def _send(self, request: web.Request, is_api: bool) -> tuple[ClientResponse, Asked]:
        """Returns once the answer begins, so that no stream holds its request's body in memory."""
        body, asked, headers = await _body(request), Asked(), passed(request.headers)
        headers = _with(headers, REQUEST_ID, request[request_log.ID])
        if is_api:
            try:
                body, asked = prepared(request.path, body, self._envelope)
            except (ValueError, RecursionError) as error:
                raise _RefusedError(400, f"The request is not a JSON object: {error}") from None
            request[request_log.ABOUT] += f", model {asked.model!r:.100}"
            headers = _with(headers, "Content-Type", "application/json")
        url = URL(self._upstream + request.rel_url.raw_path_qs, encoded=True)
        sent = self._session.request(
            request.method, url, data=body or None, headers=headers, allow_redirects=False
        )
        return await sent, asked

    def _refusal(
        self, request: web.Request, answer: ClientResponse, body: bytes, asked: Asked
    ) -> web.Response:
        # With prefill and decode, smg answers an unknown model as if the workers were down.
        if self._models and asked.model not in self._models and answer.status == 503:
            has = f"the model{'s' * (len(self._models) > 1)} {', '.join(self._models)}"
            return errors.own(request.path, 404, f"This server has {has}, and no other.")
        # And it answers a model whose workers are still loading as if it were unknown.
        if asked.model in self._models and answer.status == 404 and b"No worker available" in body:
            return errors.own(request.path, 503, f"No worker of the model {asked.model} is ready.")
        document = errors.restated(request.path, answer.status, body)
        is_codex = request.headers.get("originator", "").startswith("codex")
        if is_codex and asked.streams and document["error"].get("code") == errors.TOO_LONG:
            # Codex takes this error only from a stream.
            return web.Response(
                body=errors.last_event(request.path, document["error"]), content_type="text/event-stream"
            )
        headers = [one for one in passed(answer.headers) if one[0].lower() != "content-type"]
        return web.json_response(document, status=answer.status, headers=headers)


class _RefusedError(Exception):
    """Holds a status and a message."""


def _with(headers: list[tuple[str, str]], name: str, value: str) -> list[tuple[str, str]]:
    return [*(one for one in headers if one[0].lower() != name.lower()), (name, value)]


async def _body(request: web.Request) -> bytes:
    """aiohttp's own `read` would keep the body for as long as the request lasts."""
    body = bytearray()
    while max(len(body), request.content_length or 0) <= LARGEST_REQUEST:
        if not (chunk := await request.content.readany()):
            return bytes(body)
        body += chunk
    raise _RefusedError(413, f"The request is larger than {LARGEST_REQUEST // 2**20} MiB.")


def _whole(answer: ClientResponse, body: bytes, count: Callable[[dict[str, int]], None]) -> web.Response:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        count(tokens_in(json.loads(body)["usage"]))
    return web.Response(body=body, status=answer.status, headers=passed(answer.headers))


async def _relayed(request: web.Request, answer: ClientResponse, events: Events | None) -> web.StreamResponse:
    response = web.StreamResponse(status=answer.status, headers=passed(answer.headers))
    events = events if answer.content_type == "text/event-stream" else None
    is_whole = False
    with suppress(ConnectionError):  # the client has hung up
        await response.prepare(request)
        with suppress(ClientError):
            async for chunk in answer.content.iter_any():
                await response.write(events.whole(chunk) if events else chunk)
            is_whole = True
        if events and not events.has_ended:
            await response.write(events.failure())
        # Elsewhere than on these two APIs, a clean end could pass half an answer off as whole.
        says_so = events and request.path in ("/v1/responses", "/v1/messages")
        if not (says_so or (events.has_ended if events else is_whole)) and request.transport:
            request.transport.close()
    return response
