"""Asks a server through the official clients. Each request is bounded, is sent once, and never raises."""

import asyncio
import json
import secrets
import time
from dataclasses import asdict
from functools import cached_property
from typing import Any

import httpx2
import openai
from pydantic import TypeAdapter

from sglrig.verify.clock import Clock, token_limit
from sglrig.verify.endpoint import Address
from sglrig.verify.exchange import PATHS, Exchange, Trouble
from sglrig.verify.key import excerpt
from sglrig.verify.replies import Json, Reply, has_text, read_events, read_reply
from sglrig.verify.transport import Flood

_APIS = {path: api for api, path in PATHS.items()}
_REPLY = TypeAdapter(Reply)
_LONGEST_REPLY = 300_000  # characters; no request here allows more than 4,096 tokens
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


class Server:
    def __init__(self, address: Address, http: httpx2.AsyncClient, clock: Clock) -> None:
        self.address, self.http, self.clock = address, http, clock
        self._options: Json = {
            "base_url": address.from_here,
            "api_key": "unused",  # the transport adds the key
            "max_retries": 0,
            "timeout": None,
            "http_client": http,
        }
        self._openai = (openai, openai.AsyncOpenAI(**self._options))

    @cached_property
    def _anthropic(self) -> tuple[Any, Any]:
        import anthropic  # slow to import, and the smoke test does not use it

        return anthropic, anthropic.AsyncAnthropic(**self._options)

    async def ask(self, path: str, body: Json | None = None) -> Exchange:
        """Sends a GET, or with a body a POST."""
        exchange = Exchange(self.address.url, path, body, has_key=bool(self.address.key))
        library, client = self._anthropic if path == PATHS["messages"] else self._openai
        clock, seconds = self.clock, self.clock.silence(body, has_begun=False)
        events: list[bytes] = []  # packed, because parsed JSON can be 30 times larger
        texts: list[float] = []  # when each came
        sent = heard = time.monotonic()
        try:
            async with asyncio.timeout_at(min(sent + seconds, clock.end)) as deadline:
                if sent >= clock.end:
                    raise TimeoutError
                # As bytes, because sglang-router calls its JSON text/plain.
                if body is None:
                    exchange.document = json.loads(await client.get(path, cast_to=bytes))
                elif not exchange.streamed:
                    exchange.document = json.loads(await client.post(path, body=body, cast_to=bytes))
                else:
                    kind = library.AsyncStream[object]
                    stream = await client.post(path, body=body, cast_to=object, stream=True, stream_cls=kind)
                    exchange.status = stream.response.status_code
                    async with stream:
                        async for event in stream:
                            events.append(json.dumps(event, ensure_ascii=False).encode(errors="replace"))
                            heard = time.monotonic()
                            if has_text(event) and len(texts) < token_limit(body):
                                texts.append(heard)
                                seconds = clock.silence(body, has_begun=True)
                                deadline.reschedule(min(heard + seconds, clock.end))
        except TimeoutError:
            now = time.monotonic()
            exchange.stalled = now - heard > seconds / 2
            exchange.trouble, exchange.said = (
                (Trouble.DEADLINE, f"cut off after {now - sent:.0f} s, with {len(events)} events")
                if max([sent, *texts]) + seconds < clock.end
                else (Trouble.NO_TIME, "the run's time ran out")
            )
        except (library.APIError, httpx2.HTTPError, httpx2.InvalidURL, Flood, *_MALFORMED) as error:
            _note_error(exchange, error, library)
        if path in _APIS:
            _read(exchange, _APIS[path], events)
            if not exchange.trouble:
                clock.learn(sent, texts, exchange.reply)
        elif not exchange.trouble and not isinstance(exchange.document, dict):
            exchange.trouble, exchange.said = Trouble.MALFORMED, f"it sent {excerpt(exchange.document)}"
        return exchange


class Pair(Server):
    """A decode worker and its prefill worker, asked as a router asks them."""

    def __init__(self, decode: Server, prefill: Server, bootstrap: Json) -> None:
        super().__init__(decode.address, decode.http, decode.clock)
        self._prefill, self._bootstrap = prefill, bootstrap

    async def ask(self, path: str, body: Json | None = None) -> Exchange:
        if body is None:
            return await super().ask(path)
        body = body | self._bootstrap | {"bootstrap_room": secrets.randbits(62)}
        _, decoded = await asyncio.gather(self._prefill.ask(path, body), super().ask(path, body))
        return decoded


def _note_error(exchange: Exchange, error: BaseException, library: Any) -> None:
    root = error
    while root.__cause__ and not isinstance(root, Flood):
        root = root.__cause__
    why = excerpt(str(root) or type(root).__name__)
    if isinstance(root, Flood):
        found = Trouble.FLOOD, str(root)
    elif isinstance(error, _MALFORMED):
        found = Trouble.MALFORMED, f"it is not JSON: {excerpt(getattr(error, 'doc', error))}"
    elif exchange.status:
        found = Trouble.BROKEN_STREAM, f"the stream ended in an error: {why}"
    elif isinstance(error, library.APIStatusError):
        exchange.status = error.status_code
        found = Trouble.STATUS, f"HTTP {error.status_code}: {excerpt(error.response.text, 300)}"
    else:
        found = Trouble.UNREACHABLE, f"no answer: {why}"
    exchange.trouble, exchange.said = found


def _read(exchange: Exchange, api: str, events: list[bytes]) -> None:
    """Reads a reply into the exchange. What came before some trouble is evidence too."""
    document, exchange.document = exchange.document, None
    found = None
    try:
        reply = read_events(api, map(json.loads, events)) if exchange.streamed else read_reply(api, document)
        if len(repr(reply)) > _LONGEST_REPLY:
            found = Trouble.FLOOD, f"the reply has over {_LONGEST_REPLY:,} characters"
            reply = Reply(reply.reasoning[-1000:], reply.content[-1000:])
        exchange.reply = _REPLY.validate_python(asdict(reply))
    except _MALFORMED:
        found = (
            Trouble.MALFORMED,
            f"it is not this API's reply: {excerpt(events[-1].decode() if events else document)}",
        )
    if exchange.streamed and not found and exchange.reply.finish in (None, "failed"):
        found = Trouble.BROKEN_STREAM, f"the stream ended unfinished, after {len(events)} events"
    if found and not exchange.trouble:
        exchange.trouble, exchange.said = found
