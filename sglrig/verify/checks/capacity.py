"""Checks of what the server says it can hold, against what an agent needs."""

from sglrig.verify.checks.base import Attempt, Check, Fault, Skip, Symptom


async def context(attempt: Attempt) -> str:
    has, expected = attempt.settings.context, attempt.expected
    if not has:
        raise Skip("the server does not publish its context size")
    seen = (
        f"{has:,} tokens, for a prompt of {expected.prompt_tokens:,} and {expected.output_tokens:,} of output"
    )
    if has < expected.prompt_tokens + expected.output_tokens:
        raise Fault(Symptom.SMALL_CONTEXT, seen)
    return seen


async def slots(attempt: Attempt) -> str:
    has, wanted = attempt.settings.slots, attempt.expected.concurrency
    if not has:
        raise Skip("the server does not publish its number of slots")
    seen = f"{has}, for {wanted} requests at once"
    if has < wanted:
        raise Fault(Symptom.FEW_SLOTS, seen)
    return seen


CHECKS = [
    Check("context for an agent", context, ("calls_tools",), after="connection", streams=False),
    Check("slots", slots, after="connection", streams=False),
]
