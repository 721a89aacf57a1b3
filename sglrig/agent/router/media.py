"""Lets only inline media through to a worker, which would open any file or URL that a request names.

Media on a listed host is fetched here and put inline, so a worker never fetches.
"""

import asyncio
import base64
import json
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from aiohttp import ClientError, ClientSession
from yarl import URL

from sglrig.agent.router.envelope import Fields

MOST_BYTES = 48 * 2**20  # of all that one request has fetched. As base64, that is a largest request
FETCH_SECONDS = 30
_MOST_REDIRECTS = 5
_CONVERSATIONS = ("messages", "input", "system", "instructions")
_PARTS = ("content", "output", "source")  # a call's arguments are elsewhere, and may hold any URL
_URLS = ("image_url", "video_url", "audio_url")
_BLOCKS = ("image", "video", "audio")
_INLINE = "Send it inline, as a data: URL."

Place = tuple[dict[str, Any], str]


class MediaError(Exception):
    pass


async def inlined(fields: Fields, hosts: Collection[str], session: ClientSession) -> Fields:
    """Returns the request with all its media inline, or raises."""
    parsed = {name: json.loads(bytes(fields[name])) for name in _CONVERSATIONS if name in fields}
    outside = [(holder, key) for holder, key in _places([*parsed.values()]) if not _is_inline(holder[key])]
    if not outside:
        return fields
    urls, left = [_listed(holder[key], hosts) for holder, key in outside], MOST_BYTES
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            for (holder, key), url in zip(outside, urls, strict=True):
                kind, content = await _fetched(url, hosts, session, left)
                holder[key] = f"data:{kind};base64,{base64.b64encode(content).decode()}"
                left -= len(content)
    except (ClientError, TimeoutError) as error:
        why = str(error) or f"it took over {FETCH_SECONDS} s"
        raise MediaError(f"The request's media cannot be fetched: {why:.200}") from None
    return fields | {name: msgspec.Raw(json.dumps(value).encode()) for name, value in parsed.items()}


def _places(value: object) -> Iterator[Place]:
    """Yields each dict and key that names media, in any of the APIs' forms."""
    if isinstance(value, list):
        for one in value:
            yield from _places(one)
    elif isinstance(value, dict):
        for key in _URLS:
            if value.get(key) is not None:
                yield (value[key], "url") if _has_url(value[key]) else (value, key)
        if value.get("type") in _BLOCKS and _has_url(value.get("source")):
            yield value["source"], "url"
        for key in _PARTS:
            yield from _places(value.get(key))


def _has_url(value: object) -> bool:
    return isinstance(value, dict) and value.get("url") is not None


def _is_inline(named: object) -> bool:
    return isinstance(named, str) and named.startswith("data:")


def _listed(named: object, hosts: Collection[str]) -> URL:
    try:
        url = URL(named if isinstance(named, str) else "")
        is_listed = {url.host, f"{url.host}:{url.port}"} & set(hosts)
    except ValueError:
        url, is_listed = URL(), set()
    if url.scheme not in ("http", "https"):
        raise MediaError(f"This server opens no file, so it cannot read the media {named!r:.100}. {_INLINE}")
    if not is_listed:
        raise MediaError(f"router.media_hosts does not list {url.host!r:.100}. {_INLINE}")
    return url


async def _fetched(url: URL, hosts: Collection[str], session: ClientSession, most: int) -> tuple[str, bytes]:
    for _ in range(_MOST_REDIRECTS + 1):
        async with session.get(url, allow_redirects=False, raise_for_status=True) as answer:
            if answer.status >= 300:
                url = _listed(str(url.join(URL(answer.headers.get("Location", "")))), hosts)
                continue
            content = bytearray()
            async for chunk in answer.content.iter_any():
                content += chunk
                if len(content) > most:
                    raise MediaError(f"The request's media is larger than {MOST_BYTES // 2**20} MiB.")
            return answer.content_type, bytes(content)
    raise MediaError(f"The request's media is redirected more than {_MOST_REDIRECTS} times.")
