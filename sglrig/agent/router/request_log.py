"""Gives each request an id, and keeps the journal to the requests that clients made."""

import logging
import re
import secrets
import time
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from sglrig.agent.router import PROBE, REQUEST_ID, VALID_ID
from sglrig.agent.router.listener import is_from_here

ID, ABOUT = web.RequestKey("id", str), web.RequestKey("about", str)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# smg reports the second once a second, for as long as a worker loads.
_PROBES = (f'request_id="{PROBE}"', "step_id=detect_connection_mode")


def install(app: web.Application) -> None:
    app.middlewares.append(_logged)
    app.on_response_prepare.append(_name_the_answer)


@web.middleware
async def _logged(request: web.Request, handler: Handler) -> web.StreamResponse:
    own, started = request.headers.get(REQUEST_ID, ""), time.monotonic()
    is_probe = own == PROBE and is_from_here(request)
    keeps_own = is_probe or (VALID_ID.fullmatch(own) and own != PROBE)
    request[ID], how = own if keeps_own else f"req-{secrets.token_hex(8)}", "the client hung up"
    try:
        response = await handler(request)
        how = f"answered {response.status}"
        return response
    finally:
        if request.method == "POST" and not is_probe:
            what = f"POST {request.rel_url.raw_path:.100}{request.get(ABOUT, '')}"
            logging.info(
                "request %s: %s: %s after %.2f s", request[ID], what, how, time.monotonic() - started
            )


async def _name_the_answer(request: web.Request, response: web.StreamResponse) -> None:
    for name in (REQUEST_ID, "request-id") if ID in request else ():  # OpenAI's header, and Anthropic's
        response.headers.setdefault(name, request[ID])


def relay(lines: Iterable[str]) -> None:
    """Prints smg's output without its colours, and without the health probes."""
    for line in lines:
        plain = _COLOUR.sub("", line)
        if not any(mark in plain for mark in _PROBES):
            print(plain, end="", flush=True)
