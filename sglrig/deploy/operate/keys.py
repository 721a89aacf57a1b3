"""`keys add`, `keys list` and `keys revoke`, and what each key has used."""

import datetime
import json
import re
import secrets
from dataclasses import asdict, astuple, dataclass, fields

from sglrig.agent import keys as on_host
from sglrig.agent.probe import machine as probe
from sglrig.agent.probe.deployment import digest_of_key
from sglrig.agent.router.keys import ANONYMOUS, OWNER
from sglrig.base import hints
from sglrig.base.console import note, say, table, warn
from sglrig.base.errors import Refused
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.state import deployed, deployed_plan
from sglrig.plan.model import LOOPBACK, HostRef, Plan
from sglrig.plan.values import suggestion

_NAME = re.compile(r"\w[\w.@+-]{0,63}")


@dataclass(frozen=True)
class KeyReport:
    """A key that exists or was used. Its counts are None while the router does not answer."""

    name: str
    added: str | None
    limit: int | None
    revoked: bool
    running: int | None
    requests: int | None
    limited: int | None
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None


def add(ref: HostRef, name: str, limit: int | None = None) -> None:
    """Prints the new key, and nothing else, on stdout. The host gets only its digest."""
    if not _NAME.fullmatch(name):
        raise Refused(f"{name!r} cannot name a key", "use up to 64 letters, digits and the signs _ . @ + -")
    if name in (OWNER.name, ANONYMOUS.name):
        raise Refused(f"{name} stands for the requests that have no named key", "choose another name")
    key = f"sglrig-{secrets.token_urlsafe(32)}"
    stored = on_host.NamedKey(digest_of_key(key), limit, datetime.date.today().isoformat())
    with Connections(ref) as connections:
        live = deployed_plan(connections)
        if not live.router.proxy.usage_port:
            raise Refused(f"the release on {ref.ssh} has no named keys", hints.command("deploy", ref.file))
        if not Agent(connections.main).call(on_host.add_key, name, stored):
            raise Refused(f"{ref.ssh} has a key named {name}", "to replace it, revoke it first")
    say(key)
    note(f"The key {name} works now. It is shown only this once.")
    if not live.exposed:
        warn("router.expose is not set, so a request without a key is served too")


def revoke(ref: HostRef, name: str) -> None:
    with Connections(ref) as connections:
        deployed(connections)
        agent = Agent(connections.main)
        if not agent.call(on_host.revoke_key, name):
            known = agent.call(on_host.named_keys)
            hint = suggestion(name, known) if known else "it has none"
            if name == OWNER.name:
                hint = "to replace the host's own key, deploy with another one in SGLRIG_API_KEY"
            raise Refused(f"{ref.ssh} has no named key {name!r}", hint)
    say(f"The key {name} opens nothing from now on. Its answers in flight will finish.")


def show(ref: HostRef, as_json: bool = False) -> None:
    with Connections(ref) as connections:
        live = deployed_plan(connections)
        rows = usage(connections, live)
        if fault := usage_fault(connections, live):
            warn(fault)
    document = json.dumps({"keys": list(map(asdict, rows))}, indent=2)
    say(document if as_json else as_table(rows) or f"{ref.ssh} has no named keys.")


def usage(connections: Connections, live: Plan) -> list[KeyReport]:
    agent, port = Agent(connections.main), live.router.proxy.usage_port
    named = agent.call(on_host.named_keys)
    used = agent.call(probe.key_usage, f"http://{LOOPBACK}:{port}/usage") if port else None
    reports = []
    for name in sorted({*named, *(used or {})}):
        key, revoked = named.get(name), name not in (*named, OWNER.name, ANONYMOUS.name)
        counts = [
            None if used is None else used.get(name, {}).get(one.name, 0) for one in fields(KeyReport)[4:]
        ]
        reports.append(
            KeyReport(name, key.added if key else None, key.limit if key else None, revoked, *counts)
        )
    return reports


def usage_fault(connections: Connections, live: Plan) -> str:
    """Says why the router does not save the counts, if it does not."""
    port = live.router.proxy.usage_port
    return Agent(connections.main).call(probe.usage_fault, f"http://{LOOPBACK}:{port}/fault") if port else ""


def as_table(keys: list[KeyReport]) -> str:
    rows = [
        ["KEY", "ADDED", "LIMIT", "RUNNING", "REQUESTS", "429", "PROMPT", "CACHED", "OUTPUT", "REASONING"]
    ]
    for key in keys:
        numbers = ["-" if one is None else f"{one:,}" for one in (key.limit, *astuple(key)[4:])]
        rows.append([key.name, "revoked" if key.revoked else key.added or "-", *numbers])
    return table(rows) if keys else ""
