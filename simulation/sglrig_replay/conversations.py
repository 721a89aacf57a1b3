"""Agents' conversations, as token ids, and the share of each later turn that the cache had."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

Turn = tuple[list[int], list[int]]  # a prompt, and what the model writes
_TOOL_RESULT = 1000  # tokens


@dataclass(frozen=True)
class Workload:
    """Conversations that begin with the same instructions, and grow by a reply and a tool's result."""

    waiting: tuple[int, ...]  # the first prompt of each that takes one turn, waits for the others and goes on
    working: tuple[int, ...]  # and of each that takes its turns meanwhile
    turns: int
    at_once: int = 1
    keeps_replies: bool = True  # False: a reply comes back changed, as it does without its reasoning
    instructions: int = 10_000  # tokens
    reply: int = 200
    rewritten: int = 0  # tokens at a prompt's end that the next one has otherwise, such as `<think>`

    @property
    def tokens(self) -> int:
        """Returns how many tokens the cache must hold in the end."""
        own = sum(first - self.instructions for first in (*self.waiting, *self.working))
        steps = 2 * len(self.waiting) + self.turns * len(self.working)
        return (
            self.instructions + own + steps * (self.reply * (1 if self.keeps_replies else 2) + _TOOL_RESULT)
        )


def hit_shares(workload: Workload, serve: Callable[[Sequence[Turn]], list[int]], seed: int) -> list[float]:
    """Returns, for each later turn, the cached share of the tokens that its last turn had computed."""
    random = Random(seed)

    def text(tokens: int) -> list[int]:
        return random.choices(range(1000, 50_000), k=tokens)

    instructions = text(workload.instructions)
    prompts = [
        instructions + text(first - workload.instructions) for first in (*workload.waiting, *workload.working)
    ]
    waiting, working = range(len(workload.waiting)), range(len(workload.waiting), len(prompts))
    rounds = [waiting, *(random.sample(working, len(working)) for _ in range(workload.turns)), waiting]
    reusable: dict[int, int] = {}
    shares = []
    for order in rounds:
        for start in range(0, len(order), workload.at_once):
            turns = {
                one: (prompts[one], text(workload.reply)) for one in order[start : start + workload.at_once]
            }
            for (one, (prompt, reply)), cached in zip(
                turns.items(), serve(list(turns.values())), strict=True
            ):
                if one in reusable:
                    shares.append(cached / reusable[one])
                kept = (
                    prompt + reply if workload.keeps_replies else prompt[: len(prompt) - workload.rewritten]
                )
                reusable[one] = len(kept)
                prompts[one] = kept + text(len(prompt + reply) - len(kept) + _TOOL_RESULT)
    return shares
