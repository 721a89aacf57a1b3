"""A benchmark run, as it is stored."""

import json
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ConfigDict, PositiveFloat, PositiveInt

from sglrig.console import note
from sglrig.errors import Refused

FORMAT = 1
_LARGEST_FILE = 1_000_000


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


class Run(BaseModel):
    format: int = FORMAT
    target: str  # a host's name, or a URL
    model: str
    release: str | None  # None for a URL
    started: AwareDatetime
    points: list[Point] = []

    @property
    def label(self) -> str:
        return f"{self.target} {self.release or self.model}, {self.started:%Y-%m-%d %H:%M}"

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(self.model_dump_json(indent=1) + "\n", "utf-8")
        partial.replace(path)


def load(path: Path) -> Run:
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(_LARGEST_FILE))
        if document["format"] > FORMAT:
            raise Refused(f"a newer sglrig wrote {path}", "upgrade sglrig")
        return Run.model_validate(document)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}", "name a file that `bench` saved") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Refused(f"{path} is not a benchmark run", "name a .json file that `bench` saved") from None


def last_run(folder: Path, target: str, model: str) -> Run | None:
    runs = []
    for path in folder.glob("*.json"):
        try:
            runs.append(load(path))
        except Refused as error:
            note(f"warning: {error.problems[0].message}")
    same = [run for run in runs if (run.target, run.model) == (target, model)]
    return max(same, key=lambda run: run.started, default=None)
