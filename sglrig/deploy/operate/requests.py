"""`requests`: lists the records of a host's requests, or explains one."""

import json
from dataclasses import asdict
from textwrap import indent
from typing import Any

from sglrig.agent.records import RecordFilter
from sglrig.agent.router.record import Record
from sglrig.base.console import note, say, table
from sglrig.base.durations import as_iso, as_shown, moment_in
from sglrig.deploy.operate import explanations
from sglrig.host.requests import RequestRecords, request_records
from sglrig.plan.model import HostRef, Plan

LISTED, MOST_LISTED = 100, 50_000
_HEADING = ("TIME", "ID", "KEY", "API", "STATUS", "PROMPT", "CACHED", "OUTPUT", "SECONDS", "NOTES")


def show(
    ref: HostRef,
    named: str | None,
    since: str | None,
    key: str | None,
    only_odd: bool,
    last: int | None,
    as_json: bool,
) -> None:
    start = 0 if since is None else moment_in(since, "--since")
    count = last or (MOST_LISTED if start else LISTED)
    with request_records(ref) as records:
        found = (
            records.find(RecordFilter(None, start, key, only_odd, count))
            if named is None
            else records.named(named)
        )
        if as_json:
            say(json.dumps([_document(one, records.plan) for one in found], indent=2))
        elif named is not None:
            say("\n\n".join(_in_full(one, records) for one in found))
        elif found:
            say(table([_HEADING, *map(_row, found)], right=range(5, 9)))
        if not (found or as_json):
            note(f"No request matches. As for {records.plan.host}, {records.what_is_kept}.")
        elif len(found) == count and not last:
            note(f"These are the last {count:,}. There may be earlier ones.")


def _document(record: Record, plan: Plan) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(record).items() if name != "number"}
    return {"id": record.id, "time": as_iso(record.time)} | fields | {"worker": _worker(record, plan)}


def _worker(record: Record, plan: Plan) -> str | None:
    return next((one.name for one in plan.workers if one.url == record.worker), record.worker)


def _status(record: Record) -> str:
    return str(record.status or "-") if record.seconds is not None or record.error else "running"


def _row(record: Record) -> list[str]:
    counts = (record.prompt_tokens, record.cached_tokens, record.output_tokens)
    reasons = explanations.reasons(record)
    if {"empty", "cut"} <= set(record.odd):  # the first says it all
        reasons = [one.replace("empty:", "empty, cut:") for one in reasons if not one.startswith("cut:")]
    return [
        *(as_shown(record.time), record.id, record.key or "-", record.api, _status(record)),
        *("-" if one is None else f"{one:,}" for one in counts),
        "-" if record.seconds is None else f"{record.seconds:.1f}",
        "; ".join(reasons),
    ]


def _in_full(record: Record, records: RequestRecords) -> str:
    first, texts = record.first_token_seconds, records.texts(record)
    rows = [
        ("request", record.id + (f", answered as {record.response_id}" if record.response_id else "")),
        ("time", as_shown(record.time)),
        ("key", record.key),
        ("client", record.client),
        ("asked", record.api + (f", for {record.model}" if record.model else "")),
        ("worker", _worker(record, records.plan)),
        ("attempts", record.attempts > 1 and f"{record.attempts}, since a worker was down"),
        (
            "status",
            _status(record) + (f", ended with {record.finish_reason}" if record.finish_reason else ""),
        ),
        ("thinking", explanations.thinking(record)),
        (
            "prompt",
            record.prompt_tokens
            and f"{record.prompt_tokens:,} tokens, {record.cached_tokens:,} of them cached",
        ),
        (
            "output",
            record.prompt_tokens
            and f"{record.output_tokens:,} tokens, {record.reasoning_tokens:,} of them thought",
        ),
        (
            "took",
            record.seconds
            and f"{record.seconds:.2f} s" + (f", {first:.2f} s of it to the first token" if first else ""),
        ),
        *(("why", reason) for reason in explanations.reasons(record)),
        ("text", "request" in texts and "is kept. `sglrig prompt HOST ID` shows what the model read"),
    ]
    reply = json.loads(texts.get("reply", "{}"))
    parts = [(name, reply.get(name)) for name in ("reasoning", "content", "error")]
    parts += [(f"call of {call['name']}", call["arguments"]) for call in reply.get("calls", ())]
    return "\n\n".join(
        [
            table(row for row in rows if row[1]),
            *(f"{name}:\n{indent(text, '  ')}" for name, text in parts if text),
        ]
    )
