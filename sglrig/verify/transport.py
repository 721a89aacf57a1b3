"""The HTTP layer under both official clients. It bounds what a server can send, and what it is told."""

from collections.abc import AsyncIterator

import httpx2

from sglrig.agent.router import OWN_CLIENT
from sglrig.verify.key import conceal

MAX_BYTES = 4_000_000
# The clients add others from the environment, and those belong to OpenAI's and Anthropic's servers.
_HEADERS = {"host", "accept", "content-type", "content-length", "anthropic-version"}


class Flood(Exception):
    """The server sent more than any reply needs."""


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        received = 0
        async for chunk in self._stream:
            received += len(chunk)
            if received > MAX_BYTES:
                raise Flood(f"the server sent over {MAX_BYTES // 10**6} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Bounded(httpx2.AsyncHTTPTransport):
    def __init__(self, key: str) -> None:
        # A connection that is kept can be closed under the next request, which is never retried.
        super().__init__(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0))
        self._credentials = {"authorization": f"Bearer {key}"} if key else {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        kept = {name: value for name, value in request.headers.items() if name in _HEADERS}
        request.headers = httpx2.Headers(
            kept | self._credentials | {"accept-encoding": "identity", "user-agent": OWN_CLIENT}
        )
        response = await super().handle_async_request(request)
        response.headers.pop("content-encoding", None)  # unpacked, it could be of any size
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Limited(response.stream)
        return response


def http_client(key: str) -> httpx2.AsyncClient:
    """Returns the HTTP client.

    It uses no proxy and follows no redirect, so the key goes to one address only.
    """
    conceal(key)
    return httpx2.AsyncClient(transport=_Bounded(key), trust_env=False, timeout=None)
