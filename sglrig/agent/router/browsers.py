"""Keeps web pages out, but for those that the host file lists. Those get CORS."""

import ipaddress
from collections.abc import Collection

from aiohttp import web
from yarl import URL

_PREFLIGHT_SECONDS = "600"


def refusal(request: web.BaseRequest, origins: Collection[str] = ()) -> str | None:
    """Says why a request that has no key may be a web page's, if it may."""
    host = request.headers.get("Host", "localhost")
    if not _is_loopback(host):
        return f"Without a key, this server answers only as localhost or 127.0.0.1, and not as {host!r:.100}."
    return page_refusal(request, [*origins, f"{request.scheme}://{host}"])


def page_refusal(request: web.BaseRequest, origins: Collection[str]) -> str | None:
    origin = request.headers.get("Origin")
    if origin is None or origin.lower() in origins:
        return None
    return f"The page {origin!r:.100} may not call this server. router.origins lists those that may."


def _is_loopback(host: str) -> bool:
    try:
        name = URL.build(scheme="http", authority=host).host or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def is_preflight(request: web.BaseRequest) -> bool:
    return request.method == "OPTIONS" and "Origin" in request.headers


def cors_headers(request: web.BaseRequest, origins: Collection[str]) -> dict[str, str]:
    origin = request.headers.get("Origin", "")
    if origin.lower() not in origins:
        return {}
    allowed = {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
    if not is_preflight(request):
        return allowed | {"Access-Control-Expose-Headers": "*"}
    return allowed | {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": _PREFLIGHT_SECONDS,
    }
