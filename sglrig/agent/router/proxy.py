"""Passes the clients' requests on to smg, and their answers back.

It passes only the clients' routes, since smg opens its control routes to any key it knows.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress

from aiohttp import (
    ClientError,
    ClientOSError,
    ClientPayloadError,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    ServerConnectionError,
    TCPConnector,
    web,
)
from multidict import CIMultiDict
from yarl import URL

from sglrig.agent.router import (
    REQUEST_ID,
    affinity,
    browsers,
    envelope,
    errors,
    media,
    prompt_logprobs,
    responses,
)
from sglrig.agent.router.errors import RefusedError
from sglrig.agent.router.events import Events
from sglrig.agent.router.forwarding import ASK_FOR_REMARKS, REMARKS, identity, passed, prepared
from sglrig.agent.router.keys import ANONYMOUS, Caller, Keys
from sglrig.agent.router.ledger import APIS, Ledger, LedgerEntry, storable
from sglrig.agent.router.outages import Outages, has_no_worker
from sglrig.agent.router.stream import EVENTS, ClientStream
from sglrig.agent.router.upload import read_body
from sglrig.agent.router.usage import Usage

ROUTES = {"/v1/models": "GET"} | dict.fromkeys(APIS, "POST")
_SLOT_POLLS, _SLOT_POLL_SECONDS = 25, 0.01
_NO_ROUTER = "The router does not answer."
_ENTRY = web.RequestKey("entry", LedgerEntry)


class Proxy:
    def __init__(
        self,
        upstream: str,
        key: Callable[[], str] | None,
        *,
        named_keys: str = "",
        ledger: Ledger | None = None,
        outages: Outages | None = None,
        envelope: bool = False,
        models: Sequence[str] = (),
        upstream_key: str = "",
        origins: Sequence[str] = (),
        media_hosts: Sequence[str] = (),
        share_cache: bool = False,
        stores: Sequence[str] = (),
        replicas: Mapping[str, int] | None = None,
    ) -> None:
        """Sets up the routes. `key` is asked at each request, so a new one needs no restart."""
        self._upstream, self._upstream_key, self._envelope = upstream, upstream_key, envelope
        self._models, self._keys = models, Keys(key, named_keys)
        self._ledger, self._outages = ledger or Ledger(Usage()), outages or Outages()
        self._origins, self._media_hosts = origins, media_hosts
        self._share_cache, self._stores = share_cache, stores
        self._affinity = affinity.Affinity(replicas or {})
        self.in_the_background: set[asyncio.Task[None]] = set()
        self.app = web.Application()
        self.app.cleanup_ctx.append(self._connected)
        self.app.on_response_prepare.append(self._add_headers)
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

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(browsers.cors_headers(request, self._origins))
        for name in (REQUEST_ID, "request-id") if _ENTRY in request else ():  # OpenAI's, and Anthropic's
            response.headers.setdefault(name, request[_ENTRY].record.id)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        caller = self._keys.caller(request.headers)
        entry = request[_ENTRY] = self._ledger.begin(request, caller)
        try:
            with closing(ClientStream(request)) as stream:
                try:
                    response = await self._route(request, caller, entry, stream)
                except (RefusedError, ClientError, ConnectionError) as error:
                    response = _refusal(entry, error)
                entry.record.status = response.status
                if stream.response is None or stream.response is response:
                    return response
                return await _as_the_last_event(entry, response, stream)
        except asyncio.CancelledError:
            entry.has_hung_up = not entry.goes_on
            raise
        finally:
            if entry.conversation:
                self._affinity.end(
                    entry.conversation, entry.reply.id if entry.record.api == "responses" else None
                )
            if not entry.goes_on:
                self._ledger.end(entry)

    async def _route(
        self, request: web.Request, caller: Caller | None, entry: LedgerEntry, stream: ClientStream
    ) -> web.StreamResponse:
        if caller in (None, ANONYMOUS):
            # An exposed host goes by any name, and only its key protects it.
            if why := (browsers.refusal if caller else browsers.page_refusal)(request, self._origins):
                raise RefusedError(403, why)
            if browsers.is_preflight(request):
                return web.Response(status=204)
        if not caller:
            raise RefusedError(401, "The API key is missing or wrong.")
        if why := caller.refusal:
            raise RefusedError(401, why)
        if entry.record.api:
            return await self._counted(request, caller, entry, stream)
        if ROUTES.get(request.path) == request.method:
            async with await self._send(request, caller, None) as answer:
                return web.Response(
                    body=await answer.read(), status=answer.status, headers=passed(answer.headers)
                )
        if not responses.is_route(request.method, request.path):
            raise RefusedError(404, f"This server has only {', '.join(ROUTES)}.")
        if response := await self._stored(caller).ask(request.method, request.path):
            return web.json_response(response)
        raise RefusedError(404, "No worker keeps such a response for this key.")

    def _stored(self, caller: Caller) -> responses.StoredResponses:
        return responses.StoredResponses(self._session, self._stores, identity(caller, self._share_cache))

    async def _counted(
        self, request: web.Request, caller: Caller, entry: LedgerEntry, stream: ClientStream
    ) -> web.StreamResponse:
        usage, name = self._ledger.usage, str(entry.record.key)
        if not await self._has_a_slot(caller):
            usage.totals[name]["limited"] += 1
            raise RefusedError(
                429, f"The key {name} has reached its limit of concurrent requests, {caller.limit}."
            )
        usage.totals[name]["requests"] += 1
        with ExitStack() as slot:
            slot.enter_context(usage.one_running(name))
            body = await self._prepared(request, entry)
            if entry.asked.in_the_background:
                # A task of its own takes the slot, since the work goes on if the client hangs up.
                first: asyncio.Queue[web.Response] = asyncio.Queue()
                task = asyncio.create_task(self._follow(request, caller, body, first, slot.pop_all()))
                self.in_the_background.add(task)
                task.add_done_callback(self.in_the_background.discard)
                entry.goes_on = True
                return await first.get()
            # Codex waits for a stream's beginning without a limit, and only for 300 s after that.
            waiting = stream if entry.asked.streams and not _is_codex(request) else None
            async with await self._answer(request, caller, body, waiting) as answer:
                del body  # a stream may last for hours
                if answer.status >= 400 or answer.content_type == "application/json":
                    return _whole(request, answer, await answer.read())
                return await _relayed(request, answer, stream, slot.close)

    async def _has_a_slot(self, caller: Caller) -> bool:
        """Waits a moment, since a client that has read enough may ask again before its stream has ended."""
        for _ in range(_SLOT_POLLS):
            if not caller.limit or self._ledger.usage.running[caller.name] < caller.limit:
                return True
            await asyncio.sleep(_SLOT_POLL_SECONDS)
        return False

    async def _prepared(self, request: web.Request, entry: LedgerEntry) -> bytes:
        sent = await read_body(request)
        self._ledger.note_the_request(entry, sent)
        try:
            fields = await media.inlined(envelope.fields(sent), self._media_hosts, self._session)
            body, entry.asked = prepared(request.path, fields, self._envelope)
            conversation = affinity.conversation_in(fields)
        except media.MediaError as error:
            entry.reply.error = str(error)  # it may name a URL
            raise RefusedError(400, str(error)) from None
        except (ValueError, RecursionError) as error:
            entry.reply.error = f"The request is not a JSON object: {error}"
            raise RefusedError(400, entry.reply.error) from None
        entry.record.model, entry.record.max_tokens = storable(entry.asked.model), entry.asked.max_tokens
        # A client may choose its own key.
        if conversation and affinity.HEADER not in request.headers and not entry.is_the_canarys:
            entry.conversation = self._affinity.begin(str(entry.record.model), conversation)
        return body

    async def _follow(
        self,
        request: web.Request,
        caller: Caller,
        body: bytes,
        first: asyncio.Queue[web.Response],
        slot: ExitStack,
    ) -> None:
        """Starts a response in the background, hands on its first answer, and counts it until it ends."""
        entry = request[_ENTRY]
        with slot:
            slot.callback(self._ledger.end, entry)
            try:
                async with await self._answer(request, caller, body, None) as answer:
                    response = _whole(request, answer, whole := await answer.read())
            except (RefusedError, ClientError, ConnectionError) as error:
                response = _refusal(entry, error)
            entry.record.status = response.status
            first.put_nowait(response)
            if response.status == 200 and not entry.reply.finish_reason:
                entry.reply.read(await self._stored(caller).finished(whole))

    async def _answer(
        self, request: web.Request, caller: Caller, body: bytes, waiting: ClientStream | None
    ) -> ClientResponse:
        """Returns a worker's answer, for which the request may have to wait through an outage."""
        entry, models = request[_ENTRY], self._models

        async def attempt() -> ClientResponse:
            entry.record.attempts += 1
            if waiting:
                waiting.keep_alive()
            answer = await self._send(request, caller, body)
            # smg answers an unknown model as if the workers were down.
            if models and entry.asked.model not in models and has_no_worker(answer):
                answer.release()
                has = f"the model{'s' if len(models) > 1 else ''} {', '.join(models)}"
                raise RefusedError(404, f"This server has {has}, and no other.")
            return answer

        model = entry.record.model if entry.record.model in models else ""
        answer = await self._outages.answer(str(model), body, attempt, holds=not entry.is_the_canarys)
        entry.record.worker = answer.headers.get("x-smg-routed-worker-id")
        if entry.conversation and entry.record.worker:
            self._affinity.note_worker(entry.conversation, entry.record.worker)
        if remarks := answer.headers.get(REMARKS):
            entry.reply.read_remarks(remarks)
        return answer

    async def _send(self, request: web.Request, caller: Caller, body: bytes | None) -> ClientResponse:
        headers = CIMultiDict(passed(request.headers))
        headers.update(
            {REQUEST_ID: request[_ENTRY].record.id, "Authorization": f"Bearer {self._upstream_key}"}
        )
        headers.update(identity(caller, self._share_cache))
        headers.update({"Content-Type": "application/json", ASK_FOR_REMARKS: "1"})
        if conversation := request[_ENTRY].conversation:
            headers[affinity.HEADER] = conversation.key
        url = URL(self._upstream + request.rel_url.raw_path_qs, encoded=True)
        return await self._session.request(
            request.method, url, data=body, headers=headers, allow_redirects=False
        )


def _is_codex(request: web.Request) -> bool:
    return request.headers.get("originator", "").startswith("codex")


def _refusal(entry: LedgerEntry, error: Exception) -> web.Response:
    refused = error if isinstance(error, RefusedError) else RefusedError(502, _NO_ROUTER)
    if not entry.reply.error:  # the proxy's own words quote no request, so they are kept whole
        entry.record.error = entry.reply.error = refused.message
    return errors.own(entry.path, refused.status, refused.message, refused.wait)


def _whole(request: web.Request, answer: ClientResponse, body: bytes) -> web.Response:
    entry = request[_ENTRY]
    if answer.ok:
        try:
            body = prompt_logprobs.joined(body) if request.path == "/v1/completions" else body
        except ValueError:
            raise RefusedError(502, "The prompt's logprobs did not arrive from prefill.") from None
        entry.reply.read(body)
        return web.Response(body=body, status=answer.status, headers=passed(answer.headers))
    document = errors.restated(request.path, answer.status, body)
    entry.reply.error = document["error"]["message"]
    if _is_codex(request) and entry.asked.streams and document["error"].get("code") == errors.TOO_LONG:
        # Codex takes this error only from a stream.
        return web.Response(body=errors.last_event(request.path, document["error"]), content_type=EVENTS)
    headers = [one for one in passed(answer.headers) if one[0].lower() != "content-type"]
    return web.json_response(document, status=answer.status, headers=headers)


async def _as_the_last_event(
    entry: LedgerEntry, error: web.StreamResponse, stream: ClientStream
) -> web.StreamResponse:
    """Ends a stream that began while its request waited, and so can no longer have the error's status."""
    assert stream.response is not None
    said = errors.document(entry.path, error.status, entry.reply.error or "The worker sent no stream.")
    with suppress(ConnectionError):
        await stream.write(errors.last_event(entry.path, said["error"]))
    return stream.response


async def _relayed(
    request: web.Request, answer: ClientResponse, stream: ClientStream, at_the_end: Callable[[], None]
) -> web.StreamResponse:
    """`at_the_end` is called before the client gets a stream's last event."""
    entry, is_whole = request[_ENTRY], False
    events = (
        Events(request.path, entry.reply, entry.asked.hides_usage) if answer.content_type == EVENTS else None
    )
    entry.record.status = answer.status
    try:
        await stream.begin(answer.status, passed(answer.headers))
        if events:
            stream.keep_alive()
        with suppress(ClientPayloadError, ServerConnectionError, ClientOSError):  # smg's end has broken
            async for chunk in answer.content.iter_any():
                whole = events.whole(chunk) if events else chunk
                if events and events.has_ended:
                    at_the_end()
                await stream.write(whole)
                entry.note_progress()
            is_whole = True
        if events and not events.has_ended:
            await stream.write(events.failure())
        # Elsewhere than on these two APIs, a clean end could pass half an answer off as whole.
        says_so = events and request.path in ("/v1/responses", "/v1/messages")
        if not (says_so or (events.has_ended if events else is_whole)) and request.transport:
            request.transport.close()
    except ConnectionError:
        entry.has_hung_up = True
    assert stream.response is not None
    return stream.response
