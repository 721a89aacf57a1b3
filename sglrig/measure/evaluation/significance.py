"""Confidence intervals for a score, and whether two scores on the same questions really differ."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from sglrig.measure.evaluation.results import Answer, by_task

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def wilson_interval(right: int, asked: int) -> tuple[float, float]:
    centre = (right + _Z**2 / 2) / (asked + _Z**2)
    half = _Z * math.sqrt(right * (asked - right) / asked + _Z**2 / 4) / (asked + _Z**2)
    return max(0, centre - half), min(1, centre + half)


@dataclass(frozen=True)
class Difference:
    """Two runs' answers to the same questions."""

    task: str
    asked: int
    was_right: int
    lost: int  # right before, and not now
    gained: int
    tests: int  # how many differences are judged together

    @property
    def p(self) -> float:
        """Returns McNemar's exact p, with Bonferroni's correction for the number of tests."""
        changed = self.lost + self.gained
        tail = sum(math.comb(changed, k) for k in range(min(self.lost, self.gained) + 1))
        return min(1, 2 * self.tests * tail / (1 << changed))

    @property
    def interval(self) -> tuple[float, float]:
        """Returns Agresti and Min's interval for the change of the score."""
        gained, lost, asked = self.gained + 0.5, self.lost + 0.5, self.asked + 2
        centre, half = (
            (gained - lost) / asked,
            _Z * math.sqrt(gained + lost - (gained - lost) ** 2 / asked) / asked,
        )
        return max(-1, centre - half), min(1, centre + half)

    @property
    def is_worse(self) -> bool:
        return self.p < ALPHA and self.lost > self.gained

    @property
    def is_better(self) -> bool:
        return self.p < ALPHA and self.gained > self.lost

    @property
    def could_show_a_loss(self) -> bool:
        """Whether the loss of every right answer would count as real."""
        return Difference(self.task, self.asked, self.was_right, self.was_right, 0, self.tests).is_worse


def differences(earlier: list[Answer], later: list[Answer]) -> list[Difference]:
    """Compares each task, on the questions that both runs asked."""
    before = {answer.id: answer.right for answer in earlier}
    groups = by_task([answer for answer in later if answer.id in before])
    return [
        Difference(
            task,
            len(answers),
            sum(before[one.id] for one in answers),
            sum(before[one.id] and not one.right for one in answers),
            sum(one.right and not before[one.id] for one in answers),
            len(groups),
        )
        for task, answers in groups.items()
    ]
