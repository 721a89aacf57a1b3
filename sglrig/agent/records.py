"""Answers the commands' questions about the records of requests."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from sglrig.agent.protocol import remote
from sglrig.agent.router import database
from sglrig.agent.router.record import TOKEN_COUNTS, Record


@dataclass
class RecordsFile:
    path: str
    text_seconds: float  # for which texts may be kept


@dataclass
class RecordFilter:
    id: str | None = None  # the header's or the body's
    since: float = 0
    key: str | None = None
    only_odd: bool = False
    last: int = 100


@dataclass
class ModelUsage:
    """What one key asked of one model in a period."""

    key: str
    model: str | None
    requests: int
    limited: int
    errors: int
    last_used: float
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int


@contextmanager
def _opened(file: RecordsFile) -> Iterator[Connection | None]:
    """Deletes the texts that are too old first, since on a stopped host no proxy does."""
    if not Path(file.path).exists():
        yield None
        return
    with database.opened(Path(file.path)) as opened:
        oldest = [(time.time() - file.text_seconds) * 1e6]
        if opened.execute("SELECT 1 FROM texts WHERE number < ? LIMIT 1", oldest).fetchone():
            opened.execute("DELETE FROM texts WHERE number < ?", oldest)
        yield opened


@remote
def find_records(file: RecordsFile, wanted: RecordFilter) -> list[Record]:
    """Returns the last that match, oldest first."""
    conditions = {
        "number >= :since * 1e6": True,
        "(id = :id OR response_id = :id)": wanted.id is not None,
        "key = :key": wanted.key is not None,
        "odd NOT NULL": wanted.only_odd,
    }
    where = " AND ".join(condition for condition, applies in conditions.items() if applies)
    query = (
        f"SELECT {', '.join(database.COLUMNS)} FROM requests WHERE {where} ORDER BY number DESC LIMIT :last"
    )
    with _opened(file) as opened:
        rows = opened.execute(query, vars(wanted)).fetchall() if opened else []
    return list(map(database.as_record, reversed(rows)))


@remote
def kept_texts(file: RecordsFile, number: int) -> dict[str, str]:
    """Returns the JSON of the `request` and of the `reply`, as far as they are kept."""
    with _opened(file) as opened:
        rows = (
            opened.execute("SELECT part, zlib FROM texts WHERE number = ?", [number]).fetchall()
            if opened
            else []
        )
    return {part: zlib.decompress(packed).decode(errors="replace") for part, packed in rows}


@remote
def usage_since(file: RecordsFile, since: float) -> list[ModelUsage]:
    tokens = ", ".join(f"coalesce(sum({name}), 0)" for name in TOKEN_COUNTS)
    query = f"""
        SELECT key, model, sum(status IS NOT 429 AND status IS NOT 401), sum(status IS 429),
            sum(error NOT NULL AND status IS NOT 429), max(number) / 1e6, {tokens}
        FROM requests WHERE number >= ? AND key NOT NULL GROUP BY key, model ORDER BY key, model
    """
    with _opened(file) as opened:
        return [ModelUsage(*row) for row in (opened.execute(query, [since * 1e6]) if opened else ())]


@remote
def first_record(file: RecordsFile) -> float | None:
    """Returns the time of the oldest record."""
    with _opened(file) as opened:
        return opened.execute("SELECT min(number) / 1e6 FROM requests").fetchone()[0] if opened else None
