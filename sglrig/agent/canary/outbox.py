"""Keeps the owner's messages until each URL has had them, and calls the heartbeat while all is well."""

import hashlib
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from sglrig.agent import layout
from sglrig.agent.canary.incidents import Incident, Notice
from sglrig.agent.protocol import decode, encode, read_reply, remote
from sglrig.agent.stored import load, write_file

HEARTBEAT_SECONDS = RETRY_SECONDS = 60
SEND_SECONDS = 45
_MOST_NOTICES = 20


@dataclass
class Delivery:
    """The messages for one URL, in order. Without any, the URL is a heartbeat's."""

    url: str
    notices: list[Notice]


@dataclass
class Delivered:
    count: int
    fault: str = ""  # it never holds the URL


@remote
def deliver(notifier: list[str], deliveries: list[Delivery]) -> list[Delivered]:
    """Runs the notifier, which is in the router's runtime. The URLs go to its stdin."""
    try:
        ran = subprocess.run(
            notifier, input=encode(deliveries), capture_output=True, text=True, timeout=SEND_SECONDS
        )
        delivered: list[Delivered] = decode(list[Delivered], read_reply(ran.stdout))
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return [Delivered(0, f"the notifier failed with {type(error).__name__}") for _ in deliveries]
    return delivered


def place_of(urls: Sequence[str], url: str) -> str:
    """Names a URL without its secret."""
    return f"notify[{urls.index(url)}] ({url.partition(':')[0]})"


@dataclass
class Outbox:
    incidents: dict[str, Incident] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    tried: float = 0  # when it last sent messages
    called: float = 0  # and the heartbeat
    faults: list[str] = field(default_factory=list)
    heartbeat_fault: str = ""
    format: int = 1

    @classmethod
    def load(cls) -> "Outbox":
        with suppress(OSError):
            outbox: Outbox = load(layout.INCIDENTS, layout.INCIDENTS.read_bytes(), partial(decode, cls))
            return outbox
        return cls()

    def save(self) -> None:
        write_file(layout.INCIDENTS, encode(self), 0o600)

    def add(self, notices: Iterable[Notice], urls: Sequence[str]) -> None:
        for notice in notices:
            notice.owed, self.tried = list(map(_digest, urls)), 0
            self.notices = [*self.notices, notice][-_MOST_NOTICES:]

    def send(self, notifier: list[str], urls: Sequence[str], now: float) -> None:
        if self.notices and 0 <= now - self.tried < RETRY_SECONDS:
            return
        each = (Delivery(url, [one for one in self.notices if _digest(url) in one.owed]) for url in urls)
        due, self.faults, self.tried = [one for one in each if one.notices], [], now
        for delivery, delivered in zip(due, deliver(notifier, due) if due else (), strict=False):
            for notice in delivery.notices[: delivered.count]:
                notice.owed.remove(_digest(delivery.url))
            if delivered.fault:
                self.faults.append(
                    f"a message to {place_of(urls, delivery.url)} is not sent yet: {delivered.fault}"
                )
        self.notices = [one for one in self.notices if set(one.owed) & set(map(_digest, urls))]

    def beat(self, notifier: list[str], url: str, now: float) -> None:
        if not 0 <= now - self.called < HEARTBEAT_SECONDS:
            (delivered,), self.called = deliver(notifier, [Delivery(url, [])]), now
            self.heartbeat_fault = delivered.fault and f"the heartbeat cannot be called: {delivered.fault}"


def _digest(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()
