"""The SQLite file that holds the records of requests. The proxy writes it, and the commands read it."""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from sglrig.agent.router import Retention
from sglrig.agent.router.record import ROUTER_STOPPED, Record
from sglrig.agent.stored import NewerFormat

FORMAT = 1
COLUMNS = [one.name for one in fields(Record)]
_WITHOUT_ODD = attrgetter(*COLUMNS[:-1])
# Deleted rows give their space back, and leave no text behind.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE requests (number INTEGER PRIMARY KEY, {", ".join(COLUMNS[1:])});
CREATE INDEX by_id ON requests (id);
CREATE INDEX by_response_id ON requests (response_id);
CREATE INDEX unfinished ON requests (number) WHERE seconds IS NULL AND error IS NULL;
CREATE TABLE texts (number INTEGER, part TEXT, zlib BLOB, PRIMARY KEY (number, part));
PRAGMA user_version = {FORMAT};
COMMIT;
"""

Row = tuple[Any, ...]
Text = tuple[int, str, bytes]  # a record's number, "request" or "reply", and the JSON


@contextmanager
def opened(path: Path, wait_seconds: float = 20) -> Iterator[sqlite3.Connection]:
    """Yields one transaction. Each fault is an OSError, and a file that cannot be read stays as it is."""
    if not path.exists():
        os.close(os.open(path, os.O_CREAT, 0o600))
    try:
        with closing(sqlite3.connect(path, timeout=wait_seconds)) as database:
            (stored,) = database.execute("PRAGMA user_version").fetchone()
            if stored > FORMAT:
                raise NewerFormat(f"a newer sglrig wrote {path}")
            database.executescript(f"PRAGMA secure_delete = ON; {'' if stored else _SCHEMA}")
            with database:
                yield database
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}") from None


def as_row(record: Record) -> Row:
    return (*_WITHOUT_ODD(record), json.dumps(record.odd) if record.odd else None)


def as_record(row: Sequence[Any]) -> Record:
    record = Record(*row)
    record.odd, record.thinking = json.loads(row[-1] or "[]"), {0: False, 1: True}.get(record.thinking)  # type: ignore[arg-type]
    return record


def insert(database: sqlite3.Connection, rows: Iterable[Row], texts: Iterable[Text]) -> None:
    packed = [(number, part, zlib.compress(text, 1)) for number, part, text in texts]
    database.executemany(f"REPLACE INTO requests VALUES ({', '.join('?' * len(COLUMNS))})", rows)
    database.executemany("REPLACE INTO texts VALUES (?, ?, ?)", packed)


def close_unfinished(database: sqlite3.Connection) -> None:
    """Says what became of the requests that an earlier run of the router left without an end."""
    database.execute(
        "UPDATE requests SET error = ? WHERE seconds IS NULL AND error IS NULL", [ROUTER_STOPPED]
    )


def trim(database: sqlite3.Connection, retention: Retention) -> None:
    """Deletes what is too old. While the file is too large, the oldest texts go, then the oldest records."""
    ages = {"texts": min(retention.text_seconds, retention.seconds), "requests": retention.seconds}
    for table, seconds in ages.items():
        database.execute(f"DELETE FROM {table} WHERE number < ?", [(time.time() - seconds) * 1e6])
    for table, at_once in (("texts", 2), ("requests", 500)):
        oldest = f"SELECT rowid FROM {table} ORDER BY number LIMIT {at_once}"
        while _size(database) > retention.size:
            if not database.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})").rowcount:
                break


def _size(database: sqlite3.Connection) -> int:
    pages, free, each = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * each)
