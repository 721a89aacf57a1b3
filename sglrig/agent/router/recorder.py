"""Writes the records in batches, in another thread, so that no request waits for the disk or fails by it."""

import asyncio
import logging
import time
from pathlib import Path

from sglrig.agent.router import Retention, database
from sglrig.agent.router.database import Row, Text
from sglrig.agent.router.record import Record

_BATCH_SECONDS, _RETRY_SECONDS, _TRIM_SECONDS = 0.25, 5, 60
MOST_UNWRITTEN, _MOST_UNWRITTEN_BYTES = 20_000, 2**27  # records, and their texts


class Recorder:
    def __init__(self, path: Path, retention: Retention) -> None:
        self.keeps_text = retention.text_seconds > 0
        self.fault = ""  # why the records are not being written
        self._path, self._retention = path, retention
        self._records: dict[int, Record] = {}
        self._texts: list[Text] = []
        self._text_bytes = self._lost = 0
        self._written = 0.0  # when; 0 until the first write of this run
        self._writing = asyncio.Lock()

    def save(self, record: Record) -> None:
        """Saves a record as it is at the next batch. A later call replaces it."""
        if len(self._records) < MOST_UNWRITTEN or record.number in self._records:
            self._records[record.number] = record
        elif record.seconds is not None:
            self._lost += 1

    def save_text(self, record: Record, part: str, text: bytes) -> None:
        if self._text_bytes < _MOST_UNWRITTEN_BYTES:
            self._texts.append((record.number, part, text))
            self._text_bytes += len(text)

    async def run(self) -> None:
        idle_seconds = min(_TRIM_SECONDS, self._retention.text_seconds or _TRIM_SECONDS)
        while True:
            if self._records or self.fault or time.time() - self._written > idle_seconds:
                await asyncio.shield(self.flush())
            await asyncio.sleep(_RETRY_SECONDS if self.fault else _BATCH_SECONDS)

    async def flush(self) -> None:
        async with self._writing:
            records, texts = self._records, self._texts
            self._records, self._texts, self._text_bytes = {}, [], 0
            try:
                await asyncio.to_thread(self._write, list(map(database.as_row, records.values())), texts)
            except OSError as error:
                self._records = records | self._records  # but not the texts, which may be what did not fit
                fault = f"requests are not being recorded: {error}"
                if fault != self.fault:
                    logging.error("%s", fault)
                self.fault = fault
                return
            if self.fault:
                logging.warning("Requests are being recorded again. %d records were lost.", self._lost)
            self.fault, self._lost, self._written = "", 0, time.time()

    def _write(self, rows: list[Row], texts: list[Text]) -> None:
        with database.opened(self._path) as opened:
            if not self._written:
                database.close_unfinished(opened)
            database.insert(opened, rows, texts)
            database.trim(opened, self._retention)
