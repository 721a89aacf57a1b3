"""Checks of thinking: on by default, off by each switch, and with the effort that was asked for."""

from functools import partial
from itertools import pairwise

from sglrig.agent.canary.questions import QUESTION
from sglrig.verify.checks.base import Attempt, Check, Fault, Miss, Skip, Symptom
from sglrig.verify.replies import Json, Reply

BY_DEFAULT = "thinking by default"
OFF_SWITCHES: dict[str, Json] = {
    "thinking.type": {"thinking": {"type": "disabled"}},
    "reasoning.enabled": {"reasoning": {"enabled": False}},
    "reasoning.effort": {"reasoning": {"effort": "none"}},
    "reasoning_effort": {"reasoning_effort": "none"},
    "template thinking": {"chat_template_kwargs": {"thinking": False}},
    "template enable_thinking": {"chat_template_kwargs": {"enable_thinking": False}},
}


def require_thought(reply: Reply) -> None:
    if not reply.reasoning.strip():
        raise Miss(Symptom.NO_THOUGHT, "the reply has no reasoning")


async def by_default(attempt: Attempt) -> None:
    """Checks that a request which does not mention thinking gets a thought."""
    require_thought(await attempt.ask(QUESTION))


async def closed_thought(attempt: Attempt) -> None:
    """Checks that a thought is closed. The question is harder, because a long thought goes unclosed."""
    await attempt.ask("A train leaves at 9:40, and travels for 155 minutes. When does it arrive?")


async def switched_off(switch: Json, attempt: Attempt) -> None:
    """Checks that a switch turns thinking off. A model with none must still answer an agent that tries."""
    if not attempt.expected.thinking_switch:
        if "reasoning_effort" in switch:
            await attempt.ask(QUESTION, **switch)
        raise Skip("this model is not known to have a switch for thinking")
    # A thought that leaks shows only at its end.
    reply = await attempt.chat(QUESTION, max_tokens=128, **switch)
    if reply.reasoning.strip():
        raise Miss(Symptom.STILL_THINKS, "the reply has reasoning")
    attempt.clean(reply)


async def effort(attempt: Attempt) -> str:
    tiers = attempt.expected.efforts or []
    if len(tiers) < 2:
        raise Skip("no two tiers are known to differ for this model; --efforts names them")
    counts = {tier: await attempt.prompt_tokens(QUESTION, reasoning_effort=tier) for tier in tiers}
    seen = "prompt tokens: " + ", ".join(f"{tier} {count}" for tier, count in counts.items())
    if any(weaker == stronger for weaker, stronger in pairwise(sorted(counts.values()))):
        raise Fault(Symptom.SAME_EFFORT, seen)
    return seen


CHECKS = [
    Check(BY_DEFAULT, by_default, ("thinks",), gate=True),
    Check("closed thought", closed_thought, ("thinks",), sampled=True),
    # On a server that never thinks, a switch would pass without being read.
    *(
        Check(f"off by {name}", partial(switched_off, switch), ("thinks",), after=BY_DEFAULT, gate=True)
        for name, switch in OFF_SWITCHES.items()
    ),
    Check("effort", effort, ("thinks",), gate=True),
]
