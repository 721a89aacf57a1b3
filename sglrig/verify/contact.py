"""The first check: that the server answers, takes the key and has the model. It learns what the rest need."""

import asyncio
from dataclasses import dataclass, replace

from sglrig.plan import shipped_efforts
from sglrig.plan.simulations import STAND_IN
from sglrig.verify.checks.base import Attempt, Result, Symptom
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.exchange import Exchange
from sglrig.verify.key import excerpt, keyless
from sglrig.verify.server import Server
from sglrig.verify.settings import ServerSettings, listed_workers, past_the_router, read_settings

CONNECTION = "connection"


@dataclass(frozen=True)
class Contact:
    result: Result
    blank: Attempt  # each sample starts from a copy
    is_router: bool = False
    worker: Server | None = None


async def make_contact(server: Server, endpoint: Endpoint) -> Contact:
    listing, expected = await server.ask("/v1/models"), endpoint.expected
    models = _models(listing)
    model = expected.model or next(iter(models), None)
    # A server that has no list is taken at the user's word.
    unlisted = listing.status == 404 and expected.model
    if not unlisted and (listing.trouble or model not in models):
        names = excerpt(", ".join(models))
        detail = f"the server lists {names}, not {excerpt(model)}" if models else "the server lists no model"
        symptom = Symptom.TROUBLE if listing.trouble else Symptom.UNLISTED_MODEL
        listing.document = {"models": list(models)}
        failed = Result(CONNECTION, "fail", listing.said or detail, symptom, listing)
        return Contact(failed, Attempt(server, expected, ServerSettings()))

    efforts = shipped_efforts(str(model)) if expected.efforts is None else expected.efforts
    addresses = endpoint.workers or await listed_workers(server, model)
    workers = [
        Server(replace(one, key=server.address.key), server.http, server.clock) for one in addresses or ()
    ]
    own, *theirs = await asyncio.gather(*map(read_settings, [server, *workers]))
    reached = [(worker, its) for worker, its in zip(workers, theirs, strict=True) if its.engine]
    settings = _whole(own, [its for _, its in reached], is_router=addresses is not None)
    if not settings.context:
        settings.window = models.get(str(model))
    source = f", from {STAND_IN}" if settings.version == "stand-in" else ""
    return Contact(
        Result(CONNECTION, "pass", f"model {excerpt(model)}{source}"),
        Attempt(server, replace(expected, model=model, efforts=efforts), settings, shared={}),
        addresses is not None,
        past_the_router(reached),
    )


def _models(listing: Exchange) -> dict[str, int | None]:
    """Returns each name that is safe to print, and its context size if that is listed."""
    entries = None if listing.trouble else listing.document.get("data")
    found = {}
    for entry in entries[:100] if isinstance(entries, list) else ():
        name = entry.get("id") if isinstance(entry, dict) else None
        if isinstance(name, str) and len(name) < 500 and name.isprintable() and keyless(name, 9) == name:
            found[name] = window if type(window := entry.get("max_model_len")) is int else None
    return found


def _whole(own: ServerSettings, workers: list[ServerSettings], is_router: bool) -> ServerSettings:
    """Merges the workers' settings.

    A router relays one worker's settings. The least context counts, and the slots of a role add up.
    """
    if is_router and not workers:
        return own.model_copy(update={"slots": None})
    by_role: dict[str | None, int] = {}
    for one in workers or [own]:
        role = one.disaggregation_mode
        by_role[role] = by_role.get(role, 0) + (one.slots or 0) * (one.dp_size or 1)
    smallest = min(workers or [own], key=lambda one: one.context or 0)
    route = own.route if own.engine else "/v1/models"
    prefills = [one for one in workers or [own] if one.disaggregation_mode != "decode"]
    decodes = [one for one in workers or [own] if one.disaggregation_mode != "prefill"]
    merged = {
        "slots": min(by_role.values()) or None,
        "route": route,
        "disable_radix_cache": any(one.disable_radix_cache for one in prefills),
        "speculative_algorithm": next(filter(None, (one.speculative_algorithm for one in decodes)), None),
    }
    return smallest.model_copy(update=merged)
