"""Sends the owner's messages through Apprise, and calls the heartbeat. It runs in the router's runtime."""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

from sglrig.agent.canary.outbox import Delivered, Delivery
from sglrig.agent.protocol import decode, reply
from sglrig.agent.system import NO_ANSWER

_HEARTBEAT_SECONDS = 10


def main() -> None:
    deliveries: list[Delivery] = decode(list[Delivery], json.load(sys.stdin))
    with ThreadPoolExecutor(len(deliveries)) as pool:
        reply(list(pool.map(lambda one: _send(one) if one.notices else _call(one.url), deliveries)))


def _call(url: str) -> Delivered:
    try:
        urllib.request.urlopen(url, timeout=_HEARTBEAT_SECONDS).close()
    except HTTPError as error:
        return Delivered(0, f"it answers {error.code}")
    except NO_ANSWER as error:
        cause = getattr(error, "reason", error)
        return Delivered(0, getattr(cause, "strerror", None) or type(cause).__name__)
    return Delivered(1)


def _send(delivery: Delivery) -> Delivered:
    import apprise  # it takes a second, and the heartbeat does not need it

    services = apprise.Apprise()
    if not services.add(delivery.url):
        return Delivered(0, "Apprise does not take this URL")
    for count, notice in enumerate(delivery.notices):
        # As plain text, it is escaped for a service that reads HTML.
        if not services.notify(notice.body, notice.title, notice.kind, body_format=apprise.NotifyFormat.TEXT):
            return Delivered(count, "its service cannot be reached, or refuses it")
    return Delivered(len(delivery.notices))
