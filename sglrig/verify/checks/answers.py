"""Checks of plain answers: that there is one, that it fits a schema, and that it belongs to its prompt."""

import asyncio
from dataclasses import replace

from sglrig.agent.canary.questions import QUESTION
from sglrig.verify.checks.base import MAX_TOKENS, ON, Attempt, Check, Fault, Miss, Skip, Symptom
from sglrig.verify.checks.calls import schema_fault
from sglrig.verify.filler import filler, tokens_per_line
from sglrig.verify.key import excerpt

# The prompt names none of these keys, so only the grammar can produce them.
_SCHEMA = {
    "type": "object",
    "properties": {"seat": {"type": "string"}, "certainty": {"enum": ["sure", "unsure"]}},
    "required": ["seat", "certainty"],
    "additionalProperties": False,
}
_FIRST_WORDS = 8  # tokens
_DEPTHS = (0.5, 0.1, 0.9)
_SHORTEST_HAYSTACK = 1000


async def answer(attempt: Attempt) -> None:
    """Checks that there is an answer. Its first words are enough, unless a thought comes before them."""
    if not attempt.expected.thinks:
        reply = await attempt.chat(QUESTION, max_tokens=_FIRST_WORDS)
        if reply.finish != "length" or reply.content.strip():
            attempt.clean(reply)
            return
    attempt.filled(await attempt.chat(QUESTION, max_tokens=MAX_TOKENS))


async def no_markers(attempt: Attempt) -> None:
    try:
        await attempt.ask(QUESTION)
    except Miss as miss:
        if miss.symptom in (Symptom.THINK_MARKER, Symptom.CALL_MARKER):
            raise Fault(miss.symptom, miss.detail) from None
        raise


async def finish_reason(attempt: Attempt) -> None:
    cut = await attempt.chat("Count from one to fifty, in words.", max_tokens=4)
    if cut.finish != "length":
        raise Miss(Symptom.WRONG_FINISH, f"a reply cut at 4 tokens has finish_reason {excerpt(cut.finish)}")
    whole = await attempt.ask(QUESTION)
    if whole.finish != "stop":
        raise Miss(Symptom.WRONG_FINISH, f"a short answer has finish_reason {excerpt(whole.finish)}")


async def json_schema(attempt: Attempt) -> None:
    form = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": _SCHEMA}}
    thinking = ON if attempt.expected.thinks else {}
    reply = await attempt.ask(f"{QUESTION} Answer in JSON.", response_format=form, **thinking)
    if fault := schema_fault(reply.content, _SCHEMA):
        raise Miss(
            Symptom.OUT_OF_TOKENS if reply.finish == "length" else Symptom.DROPPED, f"content: {fault}"
        )
    if thinking and not reply.reasoning.strip():
        raise Miss(Symptom.DROPPED, "under the schema, the model did not think")


async def needle(attempt: Attempt) -> str:
    room = attempt.expected.prompt_tokens
    if context := attempt.settings.context:
        room = min(room, min(context, 10**9) * 9 // 10 - attempt.max_tokens)
    if room < min(_SHORTEST_HAYSTACK, attempt.expected.prompt_tokens):
        raise Skip(f"a context of {context} tokens has no room for a long prompt")
    lines = filler(int(room / await tokens_per_line(attempt.server, attempt.expected.model)), attempt.random)
    code = attempt.code()
    lines.insert(int(len(lines) * _DEPTHS[attempt.number % len(_DEPTHS)]), f"The vault password is {code}.")
    reply = await attempt.ask("\n".join([*lines, "", "What is the vault password?"]))
    size = f"{reply.prompt_tokens or room:,} tokens"
    if code not in reply.content:
        raise Miss(Symptom.LOST_NEEDLE, f"the answer lacks a fact from a prompt of {size}")
    return size


async def no_mixing(attempt: Attempt) -> str:
    """Checks that concurrent replies stay apart.

    Each request has a code of its own, which no other reply can know.
    """
    trials = {
        f"{attempt.code()}-{index:03}": replace(attempt)
        for index in range(max(2, attempt.expected.concurrency))
    }
    replies = await asyncio.gather(
        *(one.ask(f"Reply with this code and nothing else: {code}") for code, one in trials.items()),
        return_exceptions=True,
    )
    for code, one in trials.items():
        attempt.last = one.last
        written = f"{one.last.reply.reasoning} {one.last.reply.content}" if one.last else ""
        if strays := [other for other in trials if other != code and other in written]:
            raise Fault(Symptom.MIXED, f"the reply to {code} holds {strays[0]}, from another request")
    # A fault comes first, since a miss would send all the requests again.
    for (code, one), reply in sorted(
        zip(trials.items(), replies, strict=True), key=lambda pair: not isinstance(pair[1], Fault)
    ):
        attempt.last = one.last
        if isinstance(reply, BaseException):
            raise reply
        if code not in reply.content:
            raise Miss(Symptom.WRONG_CHOICE, f"the reply to {code} lacks that code")
    return f"{len(trials)} at once"


ANSWER = Check("answer", answer, after="connection", gate=True)
NO_MARKERS = Check("no markers in the content", no_markers, ("trained",), sampled=True)
CHECKS = [
    Check("finish_reason", finish_reason, ("trained",)),
    Check("JSON schema", json_schema, ("trained",)),
    Check("needle in a long prompt", needle, ("trained",), sampled=True, alone=True),
    Check("concurrent requests", no_mixing, ("trained",), sampled=True, alone=True),
]
