"""From one failed check to its cause, ruling out first what would explain the most."""

import re
from dataclasses import dataclass

from sglrig.verify.checks.base import Check, Result, Symptom
from sglrig.verify.diagnosis.inquiry import Inquiry
from sglrig.verify.exchange import Exchange, Trouble
from sglrig.verify.key import VARIABLE

_NEARLY_NOTHING = 5  # tokens: an empty think block, its newlines and the end of sequence
_TOO_LONG = re.compile(r"context (length|size|window)|maximum (allowed )?(context|length)|too long", re.I)
_OF_THOUGHTS = (Symptom.EMPTY, Symptom.NO_THOUGHT, Symptom.THINK_MARKER, Symptom.UNCLOSED)
# What a server is to blame for, unless its worker does not have the symptom.
_DROPS = {
    Symptom.STILL_THINKS: "switch-ignored",
    Symptom.SAME_EFFORT: "effort-dropped",
    Symptom.DROPPED: "field-dropped",
}
_PLAIN = {
    Symptom.OUT_OF_TOKENS: "endless",
    Symptom.WRONG_FINISH: "finish-reason",
    Symptom.LOST_NEEDLE: "long-context",
    Symptom.MIXED: "mixed",
    Symptom.SMALL_CONTEXT: "context",
    Symptom.FEW_SLOTS: "slots",
    Symptom.CACHE_MISS: "prefix-cache",
    Symptom.USELESS_DRAFT: "draft",
}
_TROUBLES = {
    Trouble.NO_TIME: "out-of-time",
    Trouble.BROKEN_STREAM: "stream-error",
    Trouble.FLOOD: "endless",
    Trouble.MALFORMED: "not-an-api",
}


@dataclass(frozen=True)
class Verdict:
    cause: str
    evidence: tuple[str, ...] = ()
    exchange: Exchange | None = None  # shows the cause better than the check's own


async def explain(result: Result, check: Check | None, inquiry: Inquiry) -> Verdict:
    """Names the cause of a failed check. `check` is None for the first contact."""
    symptom, exchange = result.symptom, result.exchange
    if symptom in _PLAIN or exchange is None:
        return Verdict(_PLAIN[symptom or Symptom.OUT_OF_TOKENS])
    if symptom is Symptom.UNLISTED_MODEL:
        return Verdict("model-name" if exchange.document["models"] else "no-worker")
    if symptom is Symptom.TROUBLE or check is None:
        return await _trouble(exchange, check, inquiry)
    if symptom is Symptom.WHITESPACE:
        template = _template(inquiry)
        return Verdict("whitespace", template.evidence if template else ())
    if symptom in _OF_THOUGHTS:
        return await _thought(symptom, exchange, check, inquiry)
    if symptom in _DROPS:
        return await _unless_the_router(_template(inquiry) or Verdict(_DROPS[symptom]), check, inquiry)
    no_parser = inquiry.settings.engine == "SGLang" and not inquiry.settings.tool_call_parser
    if symptom is Symptom.WRONG_CHOICE and not (no_parser and "calls_tools" in check.needs):
        return Verdict("model")
    parser = inquiry.setting("tool_call_parser") if inquiry.settings.engine == "SGLang" else ""
    return _template(inquiry) or Verdict("tool-parser", (parser,))


async def _trouble(exchange: Exchange, check: Check | None, inquiry: Inquiry) -> Verdict:
    """Names the cause of a request that got no reply.

    A request that met its deadline is not sent again, not even to a worker.
    """
    if exchange.trouble in _TROUBLES:
        return Verdict(_TROUBLES[exchange.trouble])
    if exchange.trouble is Trouble.DEADLINE:
        return Verdict("stall" if exchange.stalled else "endless")
    if exchange.trouble is Trouble.UNREACHABLE:
        return Verdict("stream-error" if check else "connection")
    if exchange.status in (401, 403):
        return Verdict("key", (f"{VARIABLE} is {'set' if exchange.has_key else 'not set'}",))
    if exchange.status in (502, 503):
        return Verdict("no-worker")
    if check is None or 300 <= (exchange.status or 0) < 400:
        return Verdict("not-an-api")
    if _TOO_LONG.search(exchange.said):
        return Verdict("context")
    missing = exchange.status in (404, 405, 501)
    return await _unless_the_router(Verdict("missing-api" if missing else "rejected"), check, inquiry)


async def _unless_the_router(verdict: Verdict, check: Check, inquiry: Inquiry) -> Verdict:
    passes, line = await inquiry.on_the_worker(check)
    return Verdict("router", (line,)) if passes else Verdict(verdict.cause, (*verdict.evidence, line))


def _template(inquiry: Inquiry) -> Verdict | None:
    engine, template = inquiry.settings.engine, inquiry.settings.chat_template
    if template and engine == "SGLang":
        return Verdict("template-override", (inquiry.setting("chat_template"),))
    if template and inquiry.contact.blank.expected.thinks and "think" not in template:
        return Verdict("template-no-think", (inquiry.setting("chat_template"),))
    return None


async def _thought(symptom: Symptom | None, exchange: Exchange, check: Check, inquiry: Inquiry) -> Verdict:
    reply, settings, raw = exchange.reply, inquiry.settings, await inquiry.raw()
    shown = str(raw) if raw else "the server gives no raw output to compare"
    wrote_nothing = not reply.reasoning.strip() and (reply.output_tokens or 0) <= _NEARLY_NOTHING
    if raw and raw.empty and wrote_nothing:
        return Verdict("engine", (shown, inquiry.setting("version")), raw.exchange)
    if template := _template(inquiry):
        return template
    parser = inquiry.setting("reasoning_parser") if settings.engine == "SGLang" else ""
    if symptom is Symptom.THINK_MARKER:
        return Verdict("reasoning-leak", (shown, parser))
    if symptom is Symptom.NO_THOUGHT:
        return await _unless_the_router(await _no_thought(inquiry, shown, parser), check, inquiry)
    if raw and "</think>" not in raw.text:
        return Verdict("unclosed-thought", (shown,), raw.exchange)
    return Verdict("unclosed-thought" if symptom is Symptom.UNCLOSED else "answer-swallowed", (shown, parser))


async def _no_thought(inquiry: Inquiry, shown: str, parser: str) -> Verdict:
    asked, raw = await inquiry.asked_to_think(), await inquiry.raw()
    evidence = (f"asked to think: {asked.summary()}", shown)
    if asked.reply.reasoning.strip():
        return Verdict("thinking-off", evidence)
    if raw and not raw.thinks_and_answers:
        return Verdict("cannot-think", evidence)
    no_parser = inquiry.settings.engine == "SGLang" and not inquiry.settings.reasoning_parser
    leaks = no_parser or "</think>" in asked.reply.content
    return Verdict("reasoning-leak" if leaks else "thinking-off", (*evidence, parser))
