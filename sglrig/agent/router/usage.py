"""Counts each key's requests and tokens, keeps the counts across restarts, and serves them."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from operator import index
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from sglrig.agent.router import browsers
from sglrig.agent.stored import load, write_file

_TOKENS = ("prompt", "cached", "output", "reasoning")  # cached are among the prompt's, reasoning the output's


def tokens_in(usage: dict[str, Any]) -> dict[str, int]:
    """Reads any of the three APIs' `usage`."""
    before = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    after = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    apart = usage.get("cache_read_input_tokens") or 0  # Anthropic leaves these out of its input_tokens
    counts = (
        (usage.get("prompt_tokens") or usage.get("input_tokens") or 0) + apart,
        before.get("cached_tokens") or apart,
        usage.get("completion_tokens") or usage.get("output_tokens") or 0,
        after.get("reasoning_tokens") or after.get("thinking_tokens") or usage.get("reasoning_tokens") or 0,
    )
    return {f"{kind}_tokens": count for kind, count in zip(_TOKENS, counts, strict=True) if count}


class Usage:
    def __init__(self, file: Path | None = None) -> None:
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.running: Counter[str] = Counter()
        self._file, self._saved = file, ""
        self._is_loaded = file is None
        self.fault = ""  # why the counts are not being saved
        self.app = web.Application(middlewares=[_without_pages])
        routes = {"/metrics": self._metrics, "/usage": self._report, "/fault": self._fault}
        self.app.add_routes(web.get(path, handler) for path, handler in routes.items())
        self.save()

    @contextmanager
    def one_running(self, name: str) -> Iterator[None]:
        self.running[name] += 1
        try:
            yield
        finally:
            self.running[name] -= 1

    def save(self) -> None:
        """Saves the counts. A file that cannot be read stays as it is, until it is fixed or moved away."""
        if not self._file:
            return
        try:
            if not self._is_loaded:
                stored = load(self._file, self._file.read_bytes(), _counts) if self._file.exists() else {}
                for name, counts in stored.items():
                    self.totals[name].update(counts)
                self._is_loaded = True
            if (text := json.dumps({"format": 1, "keys": self.totals})) != self._saved:
                write_file(self._file, text, 0o600)
            self._saved, self.fault = text, ""
        except OSError as error:
            verb = "written" if self._is_loaded else "read"
            fault = f"the keys' usage is not being saved, since {self._file} cannot be {verb}: {error}"
            if fault != self.fault:  # neither that nor a full disk may stop the requests
                logging.error("%s", fault)
            self.fault = fault

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("sglrig_key_requests", "Requests that were let in", labels=["key"])
        limited = CounterMetricFamily("sglrig_key_limited", "Requests that got a 429", labels=["key"])
        running = GaugeMetricFamily("sglrig_key_running", "Requests in flight", labels=["key"])
        tokens = CounterMetricFamily("sglrig_key_tokens", "Tokens, by kind", labels=["key", "kind"])
        for name, counts in self.totals.items():
            requests.add_metric([name], counts["requests"])
            limited.add_metric([name], counts["limited"])
            running.add_metric([name], self.running[name])
            for kind in _TOKENS:
                tokens.add_metric([name, kind], counts[f"{kind}_tokens"])
        yield from (requests, limited, running, tokens)

    async def _metrics(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _report(self, _request: web.Request) -> web.Response:
        fields = ("requests", "limited", *(f"{kind}_tokens" for kind in _TOKENS))
        return web.json_response(
            {
                name: {"running": self.running[name]} | {one: counts[one] for one in fields}
                for name, counts in self.totals.items()
            }
        )

    async def _fault(self, _request: web.Request) -> web.Response:
        return web.Response(text=self.fault)


def _counts(document: dict[str, Any]) -> dict[str, dict[str, int]]:
    return {
        name: {kind: index(count) for kind, count in counts.items()}
        for name, counts in document["keys"].items()
    }


@web.middleware
async def _without_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    if why := browsers.refusal(request):
        raise web.HTTPForbidden(text=why)
    return await handler(request)
