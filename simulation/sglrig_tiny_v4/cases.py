"""What SGLang is asked. Each case names what must have happened for it to prove anything."""

from dataclasses import dataclass, field
from random import Random
from typing import Any

_BYTES = 256
CHUNK = 256  # tokens of one prefill step, and of one page
_MTP = {
    "speculative_algorithm": "EAGLE",
    "speculative_num_steps": 3,
    "speculative_eagle_topk": 1,
    "speculative_num_draft_tokens": 4,
}


def prompt(seed: str, length: int) -> list[int]:
    """Returns token ids. A longer prompt from the same seed begins with the shorter one."""
    random = Random(seed)
    return [random.randrange(_BYTES) for _ in range(length)]


@dataclass(frozen=True)
class Case:
    name: str
    batches: list[list[list[int]]]  # sent one after another
    new_tokens: int = 4
    shows: tuple[str, ...] = ()  # counts of comparison.py, each of which must be above zero
    flags: dict[str, Any] = field(default_factory=dict)


# The lengths put the ends of a window, a page and a compressed row in prefill, and in decode.
CASES = {
    case.name: case
    for case in (
        Case("short", [[prompt("short", 126)]], 5),
        Case("batch", [[prompt(f"batch {n}", n) for n in (2, 39, 131)]], shows=("mixed batches",)),
        Case("chunked", [[prompt("chunked", CHUNK + 45)]], shows=("continued prefills",)),
        Case(
            "prefix",
            [
                [prompt("prefix", CHUNK - 2)],
                [prompt("chunked", CHUNK + 45)],
                [prompt("chunked", CHUNK) + prompt("prefix", 9)],
            ],
            shows=("cached tokens",),
        ),
        Case("long", [[prompt("long", 10 * CHUNK + 10)]], shows=("choices",)),
        Case(
            "tp2",
            [[prompt("tp2", 70), prompt("tp2 b", 13)]],
            shows=("rows of further ranks",),
            flags={"tp_size": 2},
        ),
        Case(
            "mtp", [[prompt("mtp", 122), prompt("mtp b", 21)]], 12, ("verify rows", "accepted drafts"), _MTP
        ),
    )
}
