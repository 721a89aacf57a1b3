"""Passes the clients' routes on to smg, and no others. smg opens its control routes to any key it knows."""

import hmac
from collections.abc import AsyncIterator, Callable

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web

from sglrig.agent.router.codex import for_smg

ROUTES = {
    "/v1/models": "GET",
    "/v1/chat/completions": "POST",
    "/v1/completions": "POST",
    "/v1/responses": "POST",
    "/v1/messages": "POST",
    "/v1/messages/count_tokens": "POST",
}
LARGEST_REQUEST = 256 * 2**20
_PASSED = ("Content-Type", "Accept", "anthropic-version", "anthropic-beta")


class Proxy:
    def __init__(self, upstream: str, key: Callable[[], str] | None) -> None:
        """Sets up the routes. `key` is asked at each request, so a new one needs no restart."""
        self._upstream, self._key = upstream, key
        self.app = web.Application(client_max_size=LARGEST_REQUEST)
        self.app.cleanup_ctx.append(self._connected)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _connected(self, _app: web.Application) -> AsyncIterator[None]:
        # An answer may take hours, and any number of them run at once.
        async with ClientSession(connector=TCPConnector(limit=0), timeout=ClientTimeout()) as self._session:
            yield

    def _admits(self, request: web.Request) -> bool:
        if self._key is None:
            return True
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        offered = (token.strip() if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
        return any(one and one.isascii() and hmac.compare_digest(one, self._key()) for one in offered)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if not self._admits(request):
            return _error(401, "The API key is missing or wrong.")
        if ROUTES.get(request.path) != request.method:
            return _error(404, f"This server has only {', '.join(ROUTES)}.")
        body = await request.read()
        headers = {name: request.headers[name] for name in _PASSED if name in request.headers}
        response = web.StreamResponse()
        try:
            async with self._session.request(
                request.method,
                self._upstream + request.path,
                data=for_smg(body) if request.path == "/v1/responses" else body,
                headers=headers,
            ) as answer:
                response.set_status(answer.status)
                response.headers["Content-Type"] = answer.headers.get("Content-Type", "application/json")
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except (ClientError, ConnectionError):
            if not response.prepared:
                return _error(502, "The router does not answer.")
            if request.transport:
                request.transport.abort()  # a clean end would pass half an answer off as whole
        return response


def _error(status: int, message: str) -> web.Response:
    kind = {401: "authentication_error", 404: "not_found_error"}.get(status, "api_error")
    return web.json_response({"type": "error", "error": {"type": kind, "message": message}}, status=status)
