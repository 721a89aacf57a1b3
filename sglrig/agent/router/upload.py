"""Reads a request's body, within limits of size and of time."""

import asyncio

from aiohttp import web

from sglrig.agent.router.errors import RefusedError

LARGEST_REQUEST = 64 * 2**20
UPLOAD_SILENCE_SECONDS = 20
_SLOWEST_UPLOAD = 1000  # bytes a second


async def read_body(request: web.Request) -> bytes:
    """aiohttp's own `read` would keep the body for as long as the request lasts."""
    body, clock = bytearray(), asyncio.get_running_loop().time
    deadline = clock() + UPLOAD_SILENCE_SECONDS
    while max(len(body), request.content_length or 0) <= LARGEST_REQUEST:
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await request.content.readany()
        except TimeoutError:
            raise RefusedError(408, f"The request's body stalled after {len(body)} bytes.") from None
        if not chunk:
            return bytes(body)
        body += chunk
        deadline = min(clock() + UPLOAD_SILENCE_SECONDS, deadline + len(chunk) / _SLOWEST_UPLOAD)
    raise RefusedError(413, f"The request is larger than {LARGEST_REQUEST // 2**20} MiB.")
