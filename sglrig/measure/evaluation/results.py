"""An evaluation, as it is stored."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from sglrig.measure.results import Measurement

TASKS = ("reasoning", "tools", "recall", "file")


class EvaluationSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    tasks: list[str]
    samples: PositiveInt  # of each built-in task
    recall_tokens: PositiveInt
    output_tokens: PositiveInt


class Answer(BaseModel):
    id: str
    task: str
    outcome: Literal["right", "wrong", "cut off", "no call", "invalid call"]
    said: str  # its end

    @property
    def right(self) -> bool:
        return self.outcome == "right"


class Evaluation(Measurement):
    command: ClassVar[str] = "eval"
    noun: ClassVar[str] = "an evaluation"

    kind: Literal["eval"] = "eval"
    settings: EvaluationSettings
    answers: list[Answer] = Field(default_factory=list)


def by_task(answers: list[Answer]) -> dict[str, list[Answer]]:
    """Groups the answers. Where there are several tasks, "all" has each of them."""
    groups: dict[str, list[Answer]] = {}
    for answer in answers:
        groups.setdefault(answer.task, []).append(answer)
    return groups | ({"all": answers} if len(groups) > 1 else {})
