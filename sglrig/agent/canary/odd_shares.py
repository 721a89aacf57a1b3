"""Finds the kinds of odd answer whose share has jumped. The alert SglrigOddAnswers has the same limits."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from sglrig.agent.canary.report import CanaryFinding
from sglrig.agent.router import OWN_CLIENT, database

RECENT_SECONDS, _USUAL_SECONDS = 900, 86400
_FEWEST, _SMALLEST_SHARE, _JUMP = 5, 0.1, 3
_ALL = ""
_COUNTS = """
SELECT number >= ?, odd, count(*) FROM requests
WHERE number >= ? AND client IS NOT ? AND (finish_reason NOT NULL OR odd NOT NULL) GROUP BY 1, 2
"""


def jumps(records: Path, earlier: Mapping[str, float]) -> tuple[list[CanaryFinding], dict[str, float]]:
    """Returns the findings, and each one's usual share. A jump that lasts must not become what is usual."""
    recent, before = _counts(records)
    findings, usual_shares = [], {}
    for kind in sorted(recent.keys() - {_ALL}):
        share, usual = recent[kind] / recent[_ALL], earlier.get(kind, before[kind] / max(1, before[_ALL]))
        if (kind in earlier or recent[kind] >= _FEWEST) and share > max(_SMALLEST_SHARE, _JUMP * usual):
            detail = (
                f"{recent[kind]} of {recent[_ALL]} answers in {RECENT_SECONDS // 60} minutes, "
                f"where {usual:.0%} were in the day before"
            )
            action = "sglrig has changed nothing. `sglrig requests HOST --odd --since 1h` explains each."
            findings.append(CanaryFinding("share", kind, detail, action))
            usual_shares[kind] = usual
    return findings, usual_shares


def _counts(records: Path) -> tuple[Counter[str], Counter[str]]:
    counts, start = (Counter[str](), Counter[str]()), time.time() - RECENT_SECONDS
    with database.opened(records, wait_seconds=2) as opened:
        for is_recent, odd, count in opened.execute(
            _COUNTS, [start * 1e6, (start - _USUAL_SECONDS) * 1e6, OWN_CLIENT]
        ):
            counts[not is_recent].update(dict.fromkeys([_ALL, *json.loads(odd or "[]")], count))
    return counts
