"""What the files of `bench`, `eval` and `optimize` have in common."""

import json
import re
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import AwareDatetime, BaseModel

from sglrig.agent.stored import write_file
from sglrig.base.console import note
from sglrig.base.errors import Refused

FORMAT = 1
_LARGEST_FILE = 50_000_000


class Measurement(BaseModel):
    """Each subclass has a field `kind`, except the synthetic benchmark's."""

    command: ClassVar[str] = "bench"
    noun: ClassVar[str] = "a benchmark run"

    format: int = FORMAT
    target: str  # a host's name, or a URL
    model: str
    release: str | None  # None for a URL
    started: AwareDatetime

    @property
    def label(self) -> str:
        return f"{self.target} {self.release or self.model}, {self.started:%Y-%m-%d %H:%M}"

    def path_in(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"{self.started:%Y%m%dT%H%M%S} {self.target:.80} {self.release or 'url'} {self._kind() or ''}"
        return folder / (re.sub(r"\W+", "-", name.strip()) + ".json")

    def save(self, path: Path) -> None:
        write_file(path, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls._parsed(_read(path), path)

    @classmethod
    def is_in(cls, path: Path) -> bool:
        return bool(_read(path).get("kind") == cls._kind())

    @classmethod
    def saved(cls, folder: Path) -> dict[Path, Self]:
        """Returns each result of this kind in a folder, the latest first."""
        found: dict[Path, Self] = {}
        for path in folder.glob("*.json"):
            try:
                if (document := _read(path)).get("kind") == cls._kind():
                    found[path] = cls._parsed(document, path)
            except Refused as error:
                note(f"warning: {error.problems[0].message}")
        return dict(sorted(found.items(), key=lambda item: item[1].started, reverse=True))

    @classmethod
    def last(cls, folder: Path, target: str, model: str) -> Self | None:
        runs = cls.saved(folder).values()
        return next((run for run in runs if (run.target, run.model) == (target, model)), None)

    @classmethod
    def _parsed(cls, document: dict[str, Any], path: Path) -> Self:
        try:
            if document.get("kind") == cls._kind():
                return cls.model_validate(document)
        except ValueError:
            pass
        raise Refused(f"{path} is not {cls.noun}", f"name a .json file that `{cls.command}` saved")

    @classmethod
    def _kind(cls) -> str | None:
        return cls.model_fields["kind"].default if "kind" in cls.model_fields else None


def _read(path: Path) -> dict[str, Any]:
    hint = "name a .json file that `bench` or `eval` saved"
    try:
        with path.open("rb") as file:
            document: dict[str, Any] = json.loads(file.read(_LARGEST_FILE))
        if document["format"] > FORMAT:
            raise Refused(f"a newer sglrig wrote {path}", "upgrade sglrig")
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}", hint) from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Refused(f"{path} is not a benchmark run or an evaluation", hint) from None
    return document
