"""Spans and moments of time, as people type and read them."""

import re
import time
from contextlib import suppress
from datetime import datetime

from sglrig.base.errors import Refused

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_NAMES = {
    **dict.fromkeys(("w", "week", "weeks"), "w"),
    **dict.fromkeys(("d", "day", "days"), "d"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), "m"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
}
_PART = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([a-z]+) ?")
LONGEST = 100 * 365 * _UNITS["d"]


def seconds_in(typed: str) -> float | None:
    """Reads a span such as `24h`, `1h30m` or `7 days`. It is None for anything else, and 0 needs no unit."""
    text = " ".join(typed.lower().split())
    parts = _PART.findall(text)
    if _PART.sub("", text) or not parts or any(unit not in _NAMES for _, unit in parts):
        return 0 if text == "0" else None
    seconds = sum(float(number) * _UNITS[_NAMES[unit]] for number, unit in parts)
    return seconds if seconds <= LONGEST else None


def span(seconds: float) -> str:
    """Writes a span in the largest unit, up to days, in which it is a whole number."""
    unit = next((one for one in "dhm" if seconds >= _UNITS[one] and not seconds % _UNITS[one]), "s")
    return f"{seconds / _UNITS[unit]:g}{unit}"


def moment_in(typed: str, option: str, ahead: bool = False) -> float:
    """Reads a time on this machine's clock, or a span before now. With `ahead`, the span is after now."""
    if (seconds := seconds_in(typed if ahead else typed.strip().removesuffix("ago"))) is not None:
        return time.time() + (seconds if ahead else -seconds)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(typed.strip()).timestamp()
    raise Refused(
        f"{option} is {typed!r}, which is not a time", "write it as in 1h, 7d or '2026-12-30 14:00'"
    )


def as_iso(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")


def as_shown(moment: float | str | None) -> str:
    """Writes a time on this machine's clock. Text is a time as `as_iso` writes it."""
    if moment is None:
        return "-"
    return (as_iso(moment) if isinstance(moment, float | int) else moment)[:19].replace("T", " ")
