"""A search, as it is stored, and the rule that names its winner."""

from typing import ClassVar, Literal

from pydantic import BaseModel, Field

from sglrig.measure.bench.agent.results import AgentPoint
from sglrig.measure.bench.agent.workload import Workload
from sglrig.measure.evaluation.results import Answer, EvaluationSettings
from sglrig.measure.results import Measurement

ROUNDS = 3
LEAST_GAIN = 1.02
Verdict = Literal[
    "baseline", "faster", "no faster", "worse", "less context", "failed", "refused", "nothing new"
]


class Trial(BaseModel):
    changes: list[str] = []  # the candidates that it applies to the host file, its own last
    digest: str = ""  # of the configuration
    verdict: Verdict = "baseline"
    reason: str = ""
    start_seconds: float = 0
    bench_seconds: float = 0
    context: int | None = None
    points: list[AgentPoint] = []  # by rising load
    answers: list[Answer] = []  # none, unless it was fast enough to win

    @property
    def rounds(self) -> list[float]:
        return self.points[-1].rounds


def is_faster(rounds: list[float], than: list[float]) -> bool:
    """Whether even the slowest round is clearly faster than the other's fastest."""
    return min(rounds) > LEAST_GAIN * max(than)


class Search(Measurement):
    command: ClassVar[str] = "optimize"
    noun: ClassVar[str] = "a search"

    kind: Literal["optimize"] = "optimize"
    key: str  # of all that a search must share with another to go on from it
    workload: Workload | None = None  # both are sized once the baseline runs
    settings: EvaluationSettings | None = None
    trials: list[Trial] = Field(default_factory=list)
    finished: bool = False

    @property
    def baselines(self) -> list[Trial]:
        return [one for one in self.trials if one.verdict == "baseline"]

    @property
    def baseline_rounds(self) -> list[float]:
        return [speed for one in self.baselines for speed in one.rounds]

    @property
    def best(self) -> Trial:
        """Returns the trial on which the next candidate builds."""
        return next((one for one in reversed(self.trials) if one.verdict == "faster"), self.trials[0])

    @property
    def winner(self) -> Trial | None:
        """Returns the best trial, if it also beats the baseline that was measured after it."""
        confirmed = self.trials and self.trials[-1].verdict == "baseline" and self.best.changes
        return self.best if confirmed and is_faster(self.best.rounds, self.baseline_rounds) else None

    def untried(self, candidates: list[str]) -> list[str]:
        tried = {name for one in self.trials for name in one.changes}
        return [name for name in candidates if name not in tried]
