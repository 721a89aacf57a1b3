"""`keys add`, `keys list` and `keys revoke`, and what each key has used."""

import datetime
import json
import re
import secrets
from typing import Any

from sglrig.agent import keys as on_host
from sglrig.agent.probe import machine as probe
from sglrig.agent.router.keys import ANONYMOUS, OWNER
from sglrig.agent.systemd import key_digest
from sglrig.base import hints
from sglrig.base.console import note, say
from sglrig.base.errors import Refused
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.state import deployed
from sglrig.plan import HostRef, Plan
from sglrig.plan.model import LOOPBACK
from sglrig.plan.values import suggestion

Json = dict[str, Any]

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_COUNTS = {
    "running": "RUNNING",
    "requests": "REQUESTS",
    "limited": "429",
    "prompt_tokens": "PROMPT",
    "cached_tokens": "CACHED",
    "output_tokens": "OUTPUT",
    "reasoning_tokens": "REASONING",
}


def add(ref: HostRef, name: str, limit: int | None = None) -> None:
    """Prints the new key, and nothing else, on stdout. The host gets only its digest."""
    if not _NAME.fullmatch(name):
        raise Refused(f"{name!r} cannot name a key", "use up to 64 letters, digits and the signs _ . @ + -")
    if name in (OWNER.name, ANONYMOUS.name):
        raise Refused(f"{name} stands for the requests that have no named key", "choose another name")
    key = f"sglrig-{secrets.token_urlsafe(32)}"
    stored = on_host.NamedKey(key_digest(key), limit, datetime.date.today().isoformat())
    with Connections(ref) as connections:
        live = deployed(connections.main, ref).plan
        if not _usage_port(live):
            raise Refused(f"the release on {ref.ssh} has no named keys", hints.command("deploy", ref.file))
        if not Agent(connections.main).call(on_host.add_key, name, stored):
            raise Refused(f"{ref.ssh} has a key named {name}", "to replace it, revoke it first")
    say(key)
    note(f"The key {name} works now. It is shown only this once.")
    if not live.exposed:
        note("warning: router.expose is not set, so a request without a key is served too")


def revoke(ref: HostRef, name: str) -> None:
    with Connections(ref) as connections:
        deployed(connections.main, ref)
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
        live = deployed(connections.main, ref).plan
        rows = usage(connections, live)
        if fault := usage_fault(connections, live):
            note(f"warning: {fault}")
    say(json.dumps({"keys": rows}, indent=2) if as_json else table(rows) or f"{ref.ssh} has no named keys.")


def usage(connections: Connections, live: Plan) -> list[Json]:
    """Returns each key that exists or was used. The counts are None while the router does not answer."""
    agent, port = Agent(connections.main), _usage_port(live)
    named = agent.call(on_host.named_keys)
    counts = agent.call(probe.key_usage, f"http://{LOOPBACK}:{port}/usage") if port else None
    unused = dict.fromkeys(_COUNTS, None if counts is None else 0)
    return [
        {
            "name": name,
            "added": named[name].added if name in named else None,
            "limit": named[name].limit if name in named else None,
            "revoked": name not in (*named, OWNER.name, ANONYMOUS.name),
        }
        | unused
        | (counts or {}).get(name, {})
        for name in sorted({*named, *(counts or {})})
    ]


def usage_fault(connections: Connections, live: Plan) -> str:
    """Says why the router does not save the counts, if it does not."""
    port = _usage_port(live)
    return Agent(connections.main).call(probe.usage_fault, f"http://{LOOPBACK}:{port}/fault") if port else ""


def table(rows: list[Json]) -> str:
    if not rows:
        return ""
    cells = [["KEY", "ADDED", "LIMIT", *_COUNTS.values()]]
    for row in rows:
        numbers = ["-" if row[field] is None else f"{row[field]:,}" for field in ("limit", *_COUNTS)]
        cells.append([row["name"], "revoked" if row["revoked"] else row["added"] or "-", *numbers])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _usage_port(plan: Plan) -> int | None:
    return plan.router.proxy.usage_port if plan.router.proxy else None
