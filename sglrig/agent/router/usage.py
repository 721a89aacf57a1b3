"""Counts each key's requests and tokens, keeps the counts across restarts, and serves them."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

FORMAT = 1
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
        self.app = web.Application()
        self.app.add_routes([web.get("/metrics", self._metrics), web.get("/usage", self._report)])
        try:
            stored = json.loads(file.read_bytes())["keys"] if file and file.exists() else {}
            self.totals |= {name: Counter(dict(counts)) for name, counts in stored.items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            logging.error("The counts start from zero, since %s cannot be read: %r", file, error)

    def save(self) -> None:
        text = json.dumps({"format": FORMAT, "keys": self.totals})
        if self._file and text != self._saved:
            try:
                (partial := self._file.with_suffix(".partial")).write_text(text)
                partial.replace(self._file)
                self._saved = text
            except OSError as error:  # a full disk must not stop the requests
                logging.error("The counts cannot be saved: %s", error)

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
