"""A run of the synthetic benchmark, as it is stored."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from sglrig.measure.results import Measurement


class Point(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    concurrency: PositiveInt
    prompt_tokens: PositiveInt  # as asked for, so that two runs' points match
    counted_prompt_tokens: int  # by the server
    output_tokens: PositiveInt
    requests: int
    first_token_ms: PositiveFloat  # each time is a median, unless it says p99
    first_token_p99_ms: PositiveFloat
    per_token_ms: PositiveFloat
    per_token_p99_ms: PositiveFloat
    tokens_per_second: PositiveFloat  # of output, over all the requests

    @property
    def load(self) -> tuple[int, int, int]:
        return self.prompt_tokens, self.concurrency, self.output_tokens


class SyntheticRun(Measurement):
    points: list[Point] = Field(default_factory=list)


def load(path: Path) -> SyntheticRun:
    return SyntheticRun.load(path)


def last_run(folder: Path, target: str, model: str) -> SyntheticRun | None:
    return SyntheticRun.last(folder, target, model)
