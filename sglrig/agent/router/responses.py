"""Reaches the responses that workers keep. smg looks for them only in a store of its own."""

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiohttp import ClientError, ClientSession

_ROUTE = re.compile(r"GET /v1/responses/[\w-]+|POST /v1/responses/[\w-]+/cancel", re.ASCII)
_UNFINISHED = ("queued", "in_progress")
_POLL_SECONDS = 0.5


def is_route(method: str, path: str) -> bool:
    return bool(_ROUTE.fullmatch(f"{method} {path}"))


class StoredResponses:
    """A worker shows a response only to the key that made it, which the headers name."""

    def __init__(self, session: ClientSession, workers: Sequence[str], headers: Mapping[str, str]) -> None:
        self._session, self._workers, self._headers = session, workers, headers

    async def ask(self, method: str, path: str) -> dict[str, Any] | None:
        """Returns the response from the worker that has it, or None."""
        for worker in self._workers:
            with suppress(ClientError):
                async with self._session.request(method, worker + path, headers=self._headers) as answer:
                    if answer.status == 200:
                        return dict(await answer.json())
        return None

    async def finished(self, first: bytes) -> bytes:
        """Returns a response that runs in the background, once it has ended. A lost one is empty."""
        response = json.loads(first)
        while response.get("status") in _UNFINISHED:
            await asyncio.sleep(_POLL_SECONDS)
            response = await self.ask("GET", f"/v1/responses/{response['id']}") or {}
        return json.dumps(response).encode()
