"""`keys list`: each key, and what it has used in all or in a period."""

import json
import time
from dataclasses import asdict, dataclass
from typing import Any

from sglrig.agent import keys, records
from sglrig.agent.probe import machine as probe
from sglrig.agent.router.keys import ANONYMOUS, CANARY, OWNER
from sglrig.agent.router.record import TOKEN_COUNTS
from sglrig.base.console import note, say, table, warn
from sglrig.base.durations import as_iso, as_shown, moment_in
from sglrig.base.errors import Refused
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.requests import RequestRecords
from sglrig.host.state import deployed_plan
from sglrig.plan.model import HostRef, Plan

_COUNTS = ("requests", "limited", "errors", *TOKEN_COUNTS)
_HEADING = (
    "KEY",
    "ADDED",
    "EXPIRES",
    "LIMIT",
    "RUNNING",
    "REQUESTS",
    "429",
    "ERRORS",
    "PROMPT",
    "CACHED",
    "OUTPUT",
    "REASONING",
    "LAST USED",
)


@dataclass(frozen=True)
class KeyReport:
    """A key that exists or was used."""

    name: str
    added: str | None
    expires: str | None
    limit: int | None
    revoked: bool
    running: int
    requests: int
    limited: int
    errors: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    last_used: str | None
    models: list[dict[str, Any]] | None  # the same counts for each model, in a period


def show(ref: HostRef, since: str | None = None, as_json: bool = False) -> None:
    start = None if since is None else moment_in(since, "--since")
    with Connections(ref) as connections:
        live, agent = deployed_plan(connections), Agent(connections.main)
        reports = key_reports(
            agent, live, None if start is None else _period(RequestRecords(agent, live), start)
        )
        for fault in proxy_faults(agent, live) or ():
            warn(fault)
    document = json.dumps({"keys": list(map(asdict, reports))}, indent=2)
    say(document if as_json else as_table(reports) or f"{ref.ssh} has no named keys.")


def _period(kept: RequestRecords, start: float) -> list[records.ModelUsage]:
    if not kept.plan.router.proxy.retention:
        raise Refused(f"--since needs the records of {kept.plan.ssh}", kept.what_is_kept)
    if (first := kept.agent.call(records.first_record, kept.file)) and first > start:
        note(f"The oldest record is from {as_shown(first)}.")
    return kept.agent.call(records.usage_since, kept.file, start)


def key_reports(agent: Agent, live: Plan, period: list[records.ModelUsage] | None = None) -> list[KeyReport]:
    file = agent.call(keys.key_file)
    used = (
        agent.call(probe.key_usage, f"{live.router.counts_url}/usage") if live.router.proxy.usage_port else {}
    )
    names = {*file.keys, *(used if period is None else (one.key for one in period))}
    reports = []
    for name in sorted(names, key=lambda one: (one == CANARY, one)):
        key, total, models = file.keys.get(name), used.get(name, {}), None
        counts = {one: total.get(one, 0) for one in _COUNTS}
        if period is not None:
            models = [asdict(one) | {"last_used": as_iso(one.last_used)} for one in period if one.key == name]
            counts = {one: sum(model[one] for model in models) for one in _COUNTS}
        reports.append(
            KeyReport(
                name=name,
                added=key.added if key else None,
                expires=as_iso(key.expires) if key and key.expires else None,
                limit=key.limit if key else None,
                revoked=name not in (*file.keys, OWNER.name, ANONYMOUS.name, CANARY),
                running=total.get("running", 0),
                last_used=as_iso(total["last_used"]) if total.get("last_used") else None,
                models=models,
                **counts,
            )
        )
    return reports


def proxy_faults(agent: Agent, live: Plan) -> list[str] | None:
    """Says what the proxy cannot write. It is None if the proxy does not answer."""
    return (
        agent.call(probe.proxy_faults, f"{live.router.counts_url}/fault")
        if live.router.proxy.usage_port
        else []
    )


def as_table(reports: list[KeyReport]) -> str:
    rows = [list(_HEADING)]
    for key in reports:
        has_expired = key.expires and moment_in(key.expires, "") <= time.time()
        about = [
            "revoked" if key.revoked else key.added or "-",
            "expired" if has_expired else as_shown(key.expires),
        ]
        rows.append([key.name, *about, str(key.limit or "-"), str(key.running), *_cells(asdict(key))])
        rows += [[f"  {one['model'] or 'no model'}", *[""] * 4, *_cells(one)] for one in key.models or ()]
    return table(rows, right=range(3, 12)) if reports else ""


def _cells(counts: dict[str, Any]) -> list[str]:
    return [*(f"{counts[one]:,}" for one in _COUNTS), as_shown(counts["last_used"])]
