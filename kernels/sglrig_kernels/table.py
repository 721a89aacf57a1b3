"""The dispatch table: which backend won each shape, on this card and with these versions."""

import hashlib
import json
import os
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from sglrig_kernels import ampere, server, stock
from sglrig_kernels.home import home, source_hash, write_json
from sglrig_kernels.workloads import DRAFT_TOKENS

FORMAT = 1
STOCK = "stock"
MODE = "SGLRIG_KERNELS"
FORCED = ("cuda", "triton")  # the modes in which one backend serves wherever it is right
# Stock changes its kernel above 64 rows.
ROWS = (1, 2, 4, 8, 16, 32, 64, 65, 128, 256, 2048)
_VERSIONS = ("torch", "triton", "sglang", "flashinfer-python", "tilelang")
# These choose SGLang's own attention, which ours had to beat.
_SETTINGS = ("SGLANG_SM120_FLASHMLA_BACKEND", "SGLANG_SM120_TRITON_FLASHMLA")

Key = dict[str, str | None]


def key_for(device: torch.device, mode: str = "auto") -> Key:
    card = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    indexer, usual = stock.indexer_role(), next(filter(stock.place_of, stock.INDEXERS), None)
    return {
        "card": f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} SMs"
        if card
        else "cpu",
        "kernels": source_hash(),
        **{name: stock.installed(name) for name in _VERSIONS},
        **{name: os.environ.get(name) for name in _SETTINGS},
        stock.INDEXERS["indexer"]: None if indexer == usual else indexer or "DeepGEMM",
        DRAFT_TOKENS: server.draft_tokens(),
        **({MODE: mode} if mode in FORCED else {}),
        **({ampere.SWITCH: "1"} if ampere.is_taken() else {}),
    }


def own_key(mode: str) -> Key:
    """Returns the key of the rank that asks."""
    return key_for(torch.device("cuda" if torch.cuda.is_available() else "cpu"), mode)


@dataclass
class Table:
    key: Key
    # "c4 16" or "indexer" -> rows -> stock, or a variant's label
    winners: dict[str, dict[str, str]] = field(default_factory=dict)
    heads: list[int] = field(default_factory=list)  # the counts that have been tuned
    evidence: dict[str, Any] = field(default_factory=dict)  # each time and each failed check
    format: int = FORMAT

    @classmethod
    def load(cls, key: Key) -> "Table":
        """An empty one, in which stock serves everything, unless a valid one is stored."""
        return cls._stored(key) or cls(key)

    @classmethod
    def _stored(cls, key: Key) -> "Table | None":
        try:
            table = cls(**json.loads(cls(key).path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return table if (table.format, table.key) == (FORMAT, key) else None

    @property
    def path(self) -> Path:
        digest = hashlib.sha256(json.dumps(self.key, sort_keys=True).encode()).hexdigest()
        return home() / f"table-{digest[:12]}.json"

    @property
    def has_winners(self) -> bool:
        return any(one != STOCK for by_rows in self.winners.values() for one in by_rows.values())

    def save(self) -> None:
        """Saves it. A stored one that cannot be read, such as a later release's, is first set aside."""
        if self.path.exists() and not self._stored(self.key):
            aside = self.path.rename(f"{self.path}.unreadable-{time.time_ns()}")
            print(f"warning: {self.path} cannot be read, and is kept as {aside.name}", file=sys.stderr)
        write_json(self.path, asdict(self))

    def backend(self, shape: str, rows: int) -> str:
        """Between two tuned sizes, ours must have won both. The largest stands for all prefills."""
        winners = [self.winners.get(shape, {}).get(str(size), STOCK) for size in _around(rows)]
        return STOCK if STOCK in winners else winners[-1]

    def failures(self) -> Iterator[str]:
        """Describes each tuned shape that has no winner, with its contenders' faults."""
        for shape, by_rows in self.winners.items():
            for name in (f"{shape}, {rows} rows" for rows, winner in by_rows.items() if winner == STOCK):
                outcomes = (one for times in self.evidence[name].values() for one in times.items())
                faults = {label: why for label, why in outcomes if isinstance(why, str)}
                yield f"{name} ({'; '.join(f'{label}: {why}' for label, why in faults.items())})"

    def why_stock(self, shape: str, rows: int) -> str:
        if not self.winners:
            return (
                f"no table was {'checked' if MODE in self.key else 'tuned'} for this card and these settings"
            )
        size = next(size for size in _around(rows) if self.backend(shape, size) == STOCK)
        rounds = self.evidence.get(f"{shape}, {size} rows", {}).values()
        if not rounds:
            return "some shapes are not tuned"
        if failure := next((times[STOCK] for times in rounds if isinstance(times.get(STOCK), str)), None):
            return f"SGLang's own kernel could not be timed ({failure})"
        ours_ran = all(sum(isinstance(one, float) for one in times.values()) > 1 for times in rounds)
        return "it was as fast at some shapes" if ours_ran else "ours failed the tuner's check at some shapes"


def _around(rows: int) -> tuple[int, ...]:
    above = min(bisect_left(ROWS, rows), len(ROWS) - 1)
    return ROWS[above - (above > 0 and rows < ROWS[above]) : above + 1]
