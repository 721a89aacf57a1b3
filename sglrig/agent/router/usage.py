"""Counts each key's requests and tokens, which last across restarts, and the odd answers, and serves them."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import index
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from sglrig.agent.router import browsers
from sglrig.agent.router.rates import RecentAnswers
from sglrig.agent.router.record import ODD, TOKEN_COUNTS, Record
from sglrig.agent.stored import load, write_file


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
    return {name: index(count) for name, count in zip(TOKEN_COUNTS, counts, strict=True) if count}


class Usage:
    def __init__(self, file: Path | None = None, other_fault: Callable[[], str] = str) -> None:
        """`other_fault` is served beside its own."""
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.running: Counter[str] = Counter()
        self.odd: Counter[str] = Counter()
        self.recent = RecentAnswers()
        self._last_used: dict[str, float] = {}
        self._judged = 0
        self._file, self._saved, self._other_fault = file, "", other_fault
        self._is_loaded = file is None
        self.fault = ""  # why the counts are not being saved
        self.app = web.Application(middlewares=[_without_pages])
        routes = {
            "/metrics": self._metrics,
            "/usage": self._report,
            "/rates": self._rates,
            "/fault": self._fault,
        }
        self.app.add_routes(web.get(path, handler) for path, handler in routes.items())
        self.save()

    @contextmanager
    def one_running(self, name: str) -> Iterator[None]:
        self.running[name] += 1
        try:
            yield
        finally:
            self.running[name] -= 1

    def count(self, record: Record, is_judged: bool) -> None:
        """Counts a request that has ended. With `is_judged`, it counts towards the shares of odd answers."""
        if record.key is None:
            return
        totals, self._last_used[record.key] = self.totals[record.key], record.time
        totals.update({name: count for name in TOKEN_COUNTS if (count := getattr(record, name))})
        if record.error and record.status != 429:
            totals["errors"] += 1
        if is_judged:
            self._judged += 1
            self.odd.update(record.odd)

    def save(self) -> None:
        """Saves the counts. A file that cannot be read stays as it is, until it is fixed or moved away."""
        if not self._file:
            return
        try:
            if not self._is_loaded:
                if self._file.exists():
                    totals, last_used = load(self._file, self._file.read_bytes(), _stored)
                    self._last_used = last_used | self._last_used
                    for name, counts in totals.items():
                        self.totals[name].update(counts)
                self._is_loaded = True
            if (text := json.dumps(self._document())) != self._saved:
                write_file(self._file, text, 0o600)
            self._saved, self.fault = text, ""
        except OSError as error:
            verb = "written" if self._is_loaded else "read"
            fault = f"the keys' usage is not being saved, since {self._file} cannot be {verb}: {error}"
            if fault != self.fault:  # neither that nor a full disk may stop the requests
                logging.error("%s", fault)
            self.fault = fault

    def _document(self) -> dict[str, Any]:
        return {"format": 1, "keys": self.totals, "last_used": self._last_used}

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("sglrig_key_requests", "Requests that were let in", labels=["key"])
        limited = CounterMetricFamily("sglrig_key_limited", "Requests that got a 429", labels=["key"])
        running = GaugeMetricFamily("sglrig_key_running", "Requests in flight", labels=["key"])
        failed = CounterMetricFamily("sglrig_key_errors", "Requests that ended in an error", labels=["key"])
        tokens = CounterMetricFamily("sglrig_key_tokens", "Tokens, by kind", labels=["key", "kind"])
        for name, counts in self.totals.items():
            requests.add_metric([name], counts["requests"])
            limited.add_metric([name], counts["limited"])
            failed.add_metric([name], counts["errors"])
            running.add_metric([name], self.running[name])
            for kind in TOKEN_COUNTS:
                tokens.add_metric([name, kind.removesuffix("_tokens")], counts[kind])
        odd = CounterMetricFamily("sglrig_odd_answers", "Clients' answers that were odd", labels=["kind"])
        for kind in ODD:
            odd.add_metric([kind], self.odd[kind])
        answers = CounterMetricFamily("sglrig_answers", "Clients' answers, odd or not", self._judged)
        yield from (requests, limited, failed, running, tokens, odd, answers)

    async def _metrics(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _report(self, _request: web.Request) -> web.Response:
        return web.json_response(
            {
                name: {**counts, "running": self.running[name], "last_used": self._last_used.get(name)}
                for name, counts in self.totals.items()
            }
        )

    async def _rates(self, _request: web.Request) -> web.Response:
        return web.json_response([vars(one) for one in self.recent.rates()])

    async def _fault(self, _request: web.Request) -> web.Response:
        return web.Response(text="\n".join(filter(None, [self.fault, self._other_fault()])))


def _stored(document: dict[str, Any]) -> tuple[dict[str, dict[str, int]], dict[str, float]]:
    totals = {
        name: {kind: index(count) for kind, count in counts.items()}
        for name, counts in document["keys"].items()
    }
    return totals, {name: float(time) for name, time in document.get("last_used", {}).items()}


@web.middleware
async def _without_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    if why := browsers.refusal(request):
        raise web.HTTPForbidden(text=why)
    return await handler(request)
