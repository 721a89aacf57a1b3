"""The last results for each host file, kept on this machine for `client` and `report`."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from sglrig.console import note
from sglrig.paths import data_dir
from sglrig.plan import Plan

FORMAT = 1


def folder(plan: Plan) -> Path:
    digest = hashlib.sha256(bytes(Path(plan.file).resolve())).hexdigest()[:8]
    return data_dir() / "hosts" / f"{plan.host[:80]}-{digest}" / _models_folder(plan)


def _models_folder(plan: Plan) -> str:
    """Returns where, in the host's folder, the records of this model go. The first model's are at its top."""
    if not plan.models or plan.model.name == plan.models[0].model.name:
        return ""
    digest = hashlib.sha256(plan.model.name.encode()).hexdigest()[:8]
    return f"models/{re.sub(r'[^A-Za-z0-9]+', '-', plan.model.name)[:80]}-{digest}"


def save(plan: Plan, name: str, document: dict[str, Any]) -> None:
    write(plan, f"{name}.json", json.dumps({"format": FORMAT} | document, indent=1))


def write(plan: Plan, name: str, text: str) -> None:
    """Writes a record. It only warns if it cannot: a record must not fail the deploy that it describes."""
    path = folder(plan) / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(f".{path.name}").write_text(f"{text}\n", "utf-8")
        path.with_name(f".{path.name}").replace(path)
    except OSError as error:
        note(f"warning: cannot write {path}: {error.strerror}")


def load(plan: Plan, name: str) -> dict[str, Any]:
    """Returns a record, which is empty unless there is one that this sglrig can read."""
    try:
        document: dict[str, Any] = json.loads((folder(plan) / f"{name}.json").read_bytes())
        return document if document["format"] == FORMAT else {}
    except (OSError, ValueError, TypeError, KeyError):
        return {}
