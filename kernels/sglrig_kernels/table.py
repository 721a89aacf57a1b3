"""The dispatch table: which backend won each shape, on this card and with these versions."""

import hashlib
import json
import os
from bisect import bisect_left
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from sglrig_kernels.home import home, source_hash
from sglrig_kernels.stock import installed
from sglrig_kernels.workloads import DRAFT_TOKENS

FORMAT = 1
STOCK = "stock"
# Stock changes its kernel above 64 rows.
ROWS = (1, 2, 4, 8, 16, 32, 64, 65, 128, 256, 2048)
_VERSIONS = ("torch", "triton", "sglang", "flashinfer-python", "tilelang")
# These choose SGLang's own backend, which ours had to beat, and the rows that both were timed on.
_SETTINGS = (
    "SGLANG_SM120_FLASHMLA_BACKEND",
    "SGLANG_SM120_TRITON_FLASHMLA",
    "SGLANG_OPT_USE_TILELANG_INDEXER",
    DRAFT_TOKENS,
)

Key = dict[str, str | None]


def key_for(device: torch.device) -> Key:
    card = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    return {
        "card": f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} SMs"
        if card
        else "cpu",
        "kernels": source_hash(),
        **{name: installed(name) for name in _VERSIONS},
        **{name: os.environ.get(name) for name in _SETTINGS},
    }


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
        try:
            table = cls(**json.loads(cls(key).path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls(key)
        return table if (table.format, table.key) == (FORMAT, key) else cls(key)

    @property
    def path(self) -> Path:
        digest = hashlib.sha256(json.dumps(self.key, sort_keys=True).encode()).hexdigest()
        return home() / f"table-{digest[:12]}.json"

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        new = self.path.with_suffix(f".{os.getpid()}")
        new.write_text(json.dumps(asdict(self), indent=1))
        new.replace(self.path)

    def backend(self, shape: str, rows: int) -> str:
        """Between two tuned sizes, ours must have won both. The largest stands for all prefills."""
        above = min(bisect_left(ROWS, rows), len(ROWS) - 1)
        around = ROWS[above - (above > 0 and rows < ROWS[above]) : above + 1]
        winners = [self.winners.get(shape, {}).get(str(size), STOCK) for size in around]
        return STOCK if STOCK in winners else winners[-1]
