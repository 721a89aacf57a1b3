"""Runs checks against a target, and has the failures explained."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sglrig.verify.checks import CHECKS
from sglrig.verify.checks.base import Check, Result
from sglrig.verify.clock import Clock
from sglrig.verify.contact import Contact, make_contact
from sglrig.verify.diagnosis import Finding, diagnose
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.sampling import run_check
from sglrig.verify.server import Server
from sglrig.verify.settings import ServerSettings
from sglrig.verify.transport import http_client

CHECKS_SHARE = 0.8  # of the run's time; the diagnosis has the rest
MOST_AT_ONCE = 8
_LACKS = {
    "thinks": "this model is not expected to think",
    "calls_tools": "this model is not expected to call tools",
    "keeps_reasoning": "this model's template leaves earlier reasoning out",
    "keeps_calls": "this model's template leaves earlier calls out",
    "trained": "this model's weights are random",
}


@dataclass(frozen=True)
class Limits:
    seconds: float = math.inf  # each request is bounded, and so the run is too
    request_seconds: float = 120  # of silence
    samples: int = 3


@dataclass(frozen=True)
class Report:
    url: str
    model: str | None
    results: list[Result]
    findings: list[Finding]
    # What the workers say of themselves, together.
    settings: ServerSettings = field(default_factory=ServerSettings)

    @property
    def ok(self) -> bool:
        return all(result.status != "fail" for result in self.results)


def verify(
    endpoint: Endpoint,
    limits: Limits = Limits(),
    checks: Sequence[Check] = CHECKS,
    progress: Callable[[str], object] = str,
) -> Report:
    return asyncio.run(_verify(endpoint, limits, checks, progress))


async def _verify(
    endpoint: Endpoint, limits: Limits, checks: Sequence[Check], progress: Callable[[str], object]
) -> Report:
    start = time.monotonic()
    clock = Clock(min(limits.request_seconds, limits.seconds / 2), start + limits.seconds * CHECKS_SHARE)
    async with http_client(endpoint.address.key) as http:
        contact = await make_contact(Server(endpoint.address, http, clock), endpoint)
        results = await _run_all(contact, checks, limits.samples, progress)
        clock.end = start + limits.seconds
        progress("diagnosis")
        findings = await diagnose(contact, results, checks)
    return Report(
        endpoint.address.url, contact.blank.expected.model, results, findings, contact.blank.settings
    )


async def _run_all(
    contact: Contact, checks: Sequence[Check], samples: int, progress: Callable[[str], object]
) -> list[Result]:
    blank = contact.blank
    # A request that waited for a slot would spend its deadline in the queue.
    at_once = min(blank.expected.concurrency, blank.settings.slots or MOST_AT_ONCE, MOST_AT_ONCE)
    turns = asyncio.Semaphore(max(1, at_once))
    results = {contact.result.name: contact.result}
    tasks: dict[str, asyncio.Task[None]] = {}

    async def run(check: Check) -> None:
        if check.after in tasks:
            await tasks[check.after]
        if reason := _reason_to_skip(check, contact, results):
            results[check.name] = Result(check.name, "skip", reason)
            return
        async with turns:
            progress(f"{len(results)}/{len(checks) + 1}: {check.name}")
            result = results[check.name] = await run_check(check, blank, samples)
        if blank.expected.thinks is None and result.exchange and result.exchange.reply.reasoning.strip():
            blank.expected = replace(blank.expected, thinks=True, thinking_switch=False)

    tasks |= {check.name: asyncio.create_task(run(check)) for check in checks if not check.alone}
    await asyncio.gather(*tasks.values())
    for check in checks:
        if check.alone:
            await run(check)
    return [contact.result, *(results[check.name] for check in checks)]


def _reason_to_skip(check: Check, contact: Contact, results: dict[str, Result]) -> str | None:
    expected = contact.blank.expected
    for need in check.needs:
        if not getattr(expected, need):
            return _LACKS[need]
    earlier = results.get(check.after, contact.result)
    if earlier.status == "fail":
        return f"not run, because {earlier.name} failed"
    return earlier.detail if earlier.status == "skip" else None
