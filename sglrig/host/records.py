"""The last results for each host file, kept on this machine for `client` and `report`."""

import hashlib
import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sglrig.agent import stored
from sglrig.base.console import warn
from sglrig.base.paths import data_dir
from sglrig.plan.model import HostRef, Model, Plan


@dataclass(frozen=True)
class Records:
    """A record that cannot be written is only a warning: it must not fail the deploy that it describes."""

    folder: Path

    @classmethod
    def of(cls, host: HostRef) -> "Records":
        return cls(data_dir() / "hosts" / f"{host.host[:80]}-{_digest(bytes(Path(host.file).resolve()))}")

    @classmethod
    def of_model(cls, plan: Plan, model: Model) -> "Records":
        """The first model's records are the host's own."""
        if model.name == plan.models[0].name:
            return cls.of(plan)
        plain = re.sub(r"[^A-Za-z0-9]+", "-", model.name)[:80]
        return cls(cls.of(plan).folder / "models" / f"{plain}-{_digest(model.name.encode())}")

    @property
    def router_state(self) -> Path:
        """Returns the folder in which the router keeps its counts and its records under `sglrig run`."""
        return self.folder / "router"

    def save(self, name: str, document: dict[str, Any]) -> None:
        """Saves a record. One that this sglrig cannot read, such as a later one's, is first set aside."""
        path = self.folder / f"{name}.json"
        try:
            if path.exists() and not self.load(name):
                aside = path.rename(path.with_name(f"{path.name}.unreadable-{time.time_ns()}"))
                warn(f"{path} cannot be read, and is kept as {aside.name}")
        except OSError as error:
            return warn(f"cannot write {path}: {error.strerror}")
        return self.write(path.name, json.dumps({"format": 1} | document, indent=1))

    def write(self, name: str, text: str) -> None:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stored.write_file(path, f"{text}\n", 0o600)
        except OSError as error:
            warn(f"cannot write {path}: {error.strerror}")

    def load(self, name: str) -> dict[str, Any]:
        """Returns a record, which is empty unless there is one that this sglrig can read."""
        try:
            return stored.load(name, (self.folder / f"{name}.json").read_bytes(), dict)
        except OSError:
            return {}

    def commits(self) -> dict[str, str]:
        """Returns the commits that the host's models were last served at, as far as this machine knows."""
        return dict(self.load("commits").get("commits", {}))

    def save_commits(self, pinned: dict[str, str]) -> None:
        if pinned != self.commits():
            self.save("commits", {"commits": pinned})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
