"""Checks of what makes a server fast. If either does nothing, each answer is still right."""

import secrets

from sglrig.verify.checks.base import OFF, Attempt, Check, Miss, Skip, Symptom, user
from sglrig.verify.filler import filler

USEFUL_DRAFT = 1.3  # tokens for each step. A draft that is never accepted gives 1, and a sound one over 2
_LEAST_TOKENS_PER_LINE = 12
_STATE_EVERY, _LARGEST_PAGE = 64, 256  # tokens. A cache keeps whole pages, and recurrent states only so often
_COPIED_TOKENS = 64


async def prefix_cache(attempt: Attempt) -> str:
    settings = attempt.settings
    if settings.disable_radix_cache:
        raise Skip("the prefix cache is turned off")
    if not attempt.expected.keeps_conversations or (settings.dp_size or 1) > 1:
        raise Skip("the routing that was chosen does not keep a conversation in one place")
    page = max(_STATE_EVERY, min(settings.page_size or _LARGEST_PAGE, _LARGEST_PAGE))
    # Each try has another length, since a prompt that ends on a page's edge may leave nothing to reuse.
    lines = filler(3 * page // _LEAST_TOKENS_PER_LINE + attempt.number, attempt.random)
    turns = [user("\n".join([f"Note this list, number {secrets.token_hex(4)}.", *lines]))]
    first = await attempt.prompt_tokens(turns)
    second = await attempt.chat(
        [*turns, {"role": "assistant", "content": "Noted."}, user("Thanks.")], max_tokens=1
    )
    if second.cached_tokens is None and not settings.enable_cache_report:
        raise Skip("the server does not report cached tokens")
    seen = f"a second turn found {second.cached_tokens or 0:,} of the first one's {first:,} tokens"
    if (second.cached_tokens or 0) < first / 2:
        if settings.mamba_radix_cache_strategy == "no_buffer":
            raise Skip(f"{seen}, and with no_buffer only a reply that comes back whole can be reused")
        raise Miss(Symptom.CACHE_MISS, seen)
    return seen


async def draft(attempt: Attempt) -> str:
    """Checks that a draft is accepted while the model copies a text, which is as easy to guess as any."""
    if attempt.settings.speculative_algorithm in (None, "NGRAM"):
        raise Skip("no draft model is in use")
    asked = "\n".join(["Copy these lines exactly, and write nothing else.", *filler(6, attempt.random)])
    fields = {"max_tokens": _COPIED_TOKENS, "temperature": 0, "return_spec_tokens_details": True}
    reply = await attempt.chat(asked, **fields, **(OFF if attempt.expected.thinking_switch else {}))
    if not reply.tokens_per_step:
        raise Skip("the server does not report how much of a draft is accepted")
    seen = f"{reply.tokens_per_step:.1f} tokens for each step"
    if reply.tokens_per_step < USEFUL_DRAFT:
        raise Miss(Symptom.USELESS_DRAFT, seen)
    return seen


CHECKS = [
    Check("prefix cache", prefix_cache, ("trained",), streams=False, gate=True),
    Check("draft", draft, ("trained",), streams=False, gate=True),
]
