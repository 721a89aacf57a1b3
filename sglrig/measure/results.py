"""What the files of `bench`, `eval` and `optimize` have in common."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import AwareDatetime, BaseModel

from sglrig.agent import stored
from sglrig.base.console import warn
from sglrig.base.errors import Refused
from sglrig.verify.endpoint import Endpoint

_LARGEST_FILE = 50_000_000


class Measurement(BaseModel):
    """Each subclass has a field `kind`, except the synthetic benchmark's."""

    command: ClassVar[str] = "bench"
    noun: ClassVar[str] = "a benchmark run"

    format: int = 1
    target: str  # a host's name, or a URL
    model: str
    release: str | None  # None for a URL
    started: AwareDatetime

    @property
    def label(self) -> str:
        return f"{self.target} {self.release or self.model}, {self.started:%Y-%m-%d %H:%M}"

    @classmethod
    def new(cls, endpoint: Endpoint, **fields: Any) -> Self:
        """Returns an empty one for that endpoint."""
        fields |= {"target": endpoint.title, "model": endpoint.model_name, "release": endpoint.release}
        return cls(started=datetime.now(UTC), **fields)

    def path_in(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"{self.started:%Y%m%dT%H%M%S} {self.target:.80} {self.release or 'url'} {self._kind() or ''}"
        return folder / (re.sub(r"\W+", "-", name.strip()) + ".json")

    def save(self, path: Path) -> None:
        stored.write_file(path, self.model_dump_json(indent=1) + "\n")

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
                warn(error.problems[0].message)
        return dict(sorted(found.items(), key=lambda item: item[1].started, reverse=True))

    @classmethod
    def last(cls, folder: Path, target: str, model: str) -> Self | None:
        runs = cls.saved(folder).values()
        return next((run for run in runs if (run.target, run.model) == (target, model)), None)

    @classmethod
    def _parsed(cls, document: dict[str, Any], path: Path) -> Self:
        with suppress(ValueError):
            if document.get("kind") == cls._kind():
                return cls.model_validate(document)
        raise Refused(f"{path} is not {cls.noun}", f"name a .json file that `{cls.command}` saved")

    @classmethod
    def _kind(cls) -> str | None:
        return cls.model_fields["kind"].default if "kind" in cls.model_fields else None


def _read(path: Path) -> dict[str, Any]:
    hint = "name a .json file that `bench` or `eval` saved"
    try:
        with path.open("rb") as file:
            return stored.load(path, file.read(_LARGEST_FILE), dict)
    except stored.NewerFormat as error:
        raise Refused(str(error), "upgrade sglrig") from None
    except stored.Unreadable:
        raise Refused(f"{path} is not a benchmark run or an evaluation", hint) from None
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}", hint) from None
