"""The server that is being measured or scored, and what it says of itself."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from sglrig.agent import layout
from sglrig.base import hints
from sglrig.base.errors import Failed
from sglrig.host.state import Release, read_state
from sglrig.measure.results import Measurement
from sglrig.verify.clock import Clock
from sglrig.verify.contact import make_contact
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.key import api_key
from sglrig.verify.server import Server
from sglrig.verify.transport import http_client

VERIFY_HINT = f"`{hints.command('verify', 'HOST')}` names the cause"
T = TypeVar("T")
R = TypeVar("R", bound=Measurement)


@dataclass(frozen=True)
class Subject:
    target: Endpoint
    model: str
    context: int | None

    @property
    def url(self) -> str:
        return self.target.address.from_here

    @property
    def on_cpu(self) -> bool:
        return bool(self.target.plan and not self.target.plan.card.sm)

    def ask(self, question: Callable[[Server], Awaitable[T]]) -> T:
        return _ask(self.target, question)

    def new(self, kind: type[R], **fields: Any) -> R:
        """Returns an empty result for this server."""
        target = self.target
        title = target.plan.host if target.plan else target.address.url
        now = datetime.now(UTC)
        return kind(target=title, model=self.model, release=_release(target), started=now, **fields)


def survey(target: Endpoint, model: str | None = None) -> Subject:
    """Learns the model's name and its context, or raises if the server does not answer."""
    target = replace(target, expected=replace(target.expected, model=model or target.expected.model))
    contact = _ask(target, lambda server: make_contact(server, target))
    if contact.result.status == "fail":
        raise Failed(f"{target.address.url}: {contact.result.detail}", VERIFY_HINT)
    return Subject(target, str(contact.blank.expected.model), contact.blank.settings.context)


def _ask(target: Endpoint, question: Callable[[Server], Awaitable[T]]) -> T:
    async def asking() -> T:
        async with http_client(api_key()) as http:
            return await question(Server(target.address, http, Clock(120, time.monotonic() + 300)))

    return asyncio.run(asking())


def _release(target: Endpoint) -> str | None:
    """Returns the id of the host's release, which may be older than its file.

    Under `run`, it is the file's.
    """
    if not (target.plan and target.connection):
        return None
    deployed = None
    if not target.connection.is_local or os.access(layout.STATE, os.R_OK):
        deployed = read_state(target.connection).release
    serves = deployed and deployed.plan.router.port == target.plan.router.port
    return deployed.id if deployed and serves else Release.of(target.plan).id
