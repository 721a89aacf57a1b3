"""The last results for each host file, kept on this machine for `client` and `report`."""

import hashlib
import json
import re
import time
from pathlib import Path
from typing import Any

from sglrig.agent.stored import write_file
from sglrig.base.console import note
from sglrig.base.paths import data_dir
from sglrig.plan import HostRef, Plan

FORMAT = 1


def folder(plan: HostRef) -> Path:
    digest = hashlib.sha256(bytes(Path(plan.file).resolve())).hexdigest()[:8]
    return data_dir() / "hosts" / f"{plan.host[:80]}-{digest}" / _models_folder(plan)


def _models_folder(plan: HostRef) -> str:
    """Returns where, in the host's folder, the records of this model go. The first model's are at its top."""
    if not isinstance(plan, Plan) or not plan.models or plan.model.name == plan.models[0].model.name:
        return ""
    digest = hashlib.sha256(plan.model.name.encode()).hexdigest()[:8]
    return f"models/{re.sub(r'[^A-Za-z0-9]+', '-', plan.model.name)[:80]}-{digest}"


def save(plan: HostRef, name: str, document: dict[str, Any]) -> None:
    """Saves a record. One that this sglrig cannot read, such as a later one's, is first set aside."""
    path = folder(plan) / f"{name}.json"
    try:
        if path.exists() and not load(plan, name):
            aside = path.rename(path.with_name(f"{path.name}.unreadable-{time.time_ns()}"))
            note(f"warning: {path} cannot be read, and is kept as {aside.name}")
    except OSError as error:
        return note(f"warning: cannot write {path}: {error.strerror}")
    return write(plan, f"{name}.json", json.dumps({"format": FORMAT} | document, indent=1))


def write(plan: HostRef, name: str, text: str) -> None:
    """Writes a record. It only warns if it cannot: a record must not fail the deploy that it describes."""
    path = folder(plan) / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, f"{text}\n", 0o600)
    except OSError as error:
        note(f"warning: cannot write {path}: {error.strerror}")


def load(plan: HostRef, name: str) -> dict[str, Any]:
    """Returns a record, which is empty unless there is one that this sglrig can read."""
    try:
        document: dict[str, Any] = json.loads((folder(plan) / f"{name}.json").read_bytes())
        return document if document["format"] == FORMAT else {}
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def commits(host: HostRef) -> dict[str, str]:
    """Returns the commits that the host's models were last served at, as far as this machine knows."""
    return dict(load(_whole(host), "commits").get("commits", {}))


def save_commits(host: HostRef, pinned: dict[str, str]) -> None:
    if pinned != commits(host):
        save(_whole(host), "commits", {"commits": pinned})


def _whole(host: HostRef) -> HostRef:
    return HostRef(host=host.host, file=host.file, ssh=host.ssh)
