"""How much of each model's last prompts the cache had, and how well its draft has guessed."""

from collections import defaultdict, deque
from dataclasses import dataclass

from sglrig.agent.router.record import Record

ANSWERS = 200  # few enough to show a draft that has just stopped working


@dataclass(frozen=True)
class Rates:
    model: str
    answers: int
    cached_share: float  # of the prompts' tokens
    draft_steps: int
    tokens_per_step: float | None  # None without a draft


class RecentAnswers:
    def __init__(self) -> None:
        self._counts: defaultdict[str, deque[tuple[int, ...]]] = defaultdict(lambda: deque(maxlen=ANSWERS))

    def add(self, record: Record, drafted: tuple[int, int]) -> None:
        """`drafted` is the output's tokens, and the steps that they took with a draft."""
        if record.model and record.prompt_tokens:
            self._counts[record.model].append((record.prompt_tokens, record.cached_tokens or 0, *drafted))

    def rates(self) -> list[Rates]:
        found = []
        for model, answers in self._counts.items():
            prompts, cached, tokens, steps = map(sum, zip(*answers, strict=True))
            per_step = round(tokens / steps, 2) if steps else None
            found.append(Rates(model, len(answers), round(cached / prompts, 3), steps, per_step))
        return found
