"""Runs one check, streamed and not, for as many samples as it takes to tell chance from a fault."""

import time
from dataclasses import replace
from random import Random

from sglrig.verify.checks.base import Attempt, Check, Fault, Miss, Result, Skip

TRIES = 3  # for a check without a rate: a sound model may miss once, and a broken server misses every time


async def run_check(check: Check, blank: Attempt, samples: int) -> Result:
    started = time.monotonic()
    return replace(await _sample(check, blank, samples), seconds=round(time.monotonic() - started, 3))


async def _sample(check: Check, blank: Attempt, samples: int) -> Result:
    """Takes a check's samples. A rate passes with half of the samples, and with one in each mode."""
    passed, taken, seen, exchange = 0, 0, "", None
    missed: Result | None = None
    # Streamed first: if the deadline cuts it off, what came until then shows why.
    for stream in (True, False) if check.streams else (False,):
        before = passed
        for number in range(samples if check.sampled else TRIES):
            attempt = replace(blank, stream=stream, number=number, random=Random(f"{check.name}{taken}"))
            attempt.shared = blank.shared if check.gate else None
            taken += 1
            try:
                seen = await check.run(attempt) or seen
            except Skip as reason:
                return missed or Result(check.name, "skip", str(reason))
            except Miss as miss:
                mode = "" if not check.streams else "streamed: " if stream else "not streamed: "
                missed = Result(
                    check.name, "fail", mode + miss.detail, miss.symptom, attempt.last, passed, taken
                )
                if isinstance(miss, Fault):
                    return missed
                continue
            passed, exchange = passed + 1, attempt.last
            if not check.sampled:
                break
        if missed and passed == before:
            return replace(missed, detail=f"{passed}/{taken}; {missed.detail}")
    rate = f"{passed}/{taken}" if check.sampled or missed else ""
    if missed and check.sampled and 2 * passed < taken:
        return replace(missed, detail=f"{rate}; {missed.detail}", passed=passed, samples=taken)
    detail = "; ".join(filter(None, [rate, seen, f"missed: {missed.detail}" if missed else ""]))
    return Result(check.name, "pass", detail, None, exchange, passed, taken)
