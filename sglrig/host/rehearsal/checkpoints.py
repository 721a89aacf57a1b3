"""Brings a checkpoint's config files to this machine: from a folder, the hub, the host or a description."""

import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from sglrig.agent.probe import machine
from sglrig.base.console import note
from sglrig.base.errors import Refused, tail
from sglrig.base.paths import CHECKPOINTS
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import reach
from sglrig.plan import hub
from sglrig.plan.model import LOCAL, Machine, Model, Plan
from sglrig.plan.values import suggestion
from sglrig.plan.warnings import taken_for_a_hub_id

_CONFIG_FILES = (
    "config.json",
    "hf_quant_config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "chat_template.jinja",
)
Helper = Callable[[Sequence[str]], subprocess.CompletedProcess[str]]


def config_folder(plan: Plan, model: Model, reference: str, scratch: Path, helper: Helper) -> tuple[str, str]:
    """Returns a folder on this machine for one of a model's sources, and where its files came from."""
    source = reference if reference in model.weights else hub.parts(reference)[0]
    if source in model.weights:
        if _is_here(source):
            return source, f"{source}, on this machine"
        return str(
            _from_the_host(plan.on(model.workers[0].machine), source, scratch)
        ), f"{source}, on the host"
    result = helper(["jobs.config_files", source, hub.wanted(plan, model.workers)[reference]])
    if not result.returncode:
        return result.stdout.splitlines()[-1], f"{source}, from the hub"
    if source != model.source or not model.checkpoint:
        raise Refused(
            f"cannot get the config files of {source}",
            f"check the id, and for a gated model export HF_TOKEN.\n{taken_for_a_hub_id(source)}",
            tail(result.stderr, 1),
        )
    folder = write_described(model.checkpoint, scratch)
    return str(folder), f"sglrig's own description of {source}, since the hub did not give its files"


def write_described(name: str, folder: Path) -> Path:
    """Writes the config.json of a description in deploy/checkpoints/."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(described(name)))
    return folder


def described(name: str) -> dict[str, Any]:
    known = {path.stem: path for path in sorted(CHECKPOINTS.glob("*.yml"))}
    if name not in known:
        raise Refused(
            f"the profile's checkpoint is {name!r}, which is not described", suggestion(name, known)
        )
    keys: dict[str, Any] = yaml.safe_load(known[name].read_bytes())
    return (described(keys.pop("extends")) if "extends" in keys else {}) | keys


def _is_here(source: str) -> bool:
    try:
        return Path(source, "config.json").is_file()
    except OSError:
        return False


def _from_the_host(part: Machine, source: str, folder: Path) -> Path:
    files: dict[str, str] = {}
    if part.ssh != LOCAL:
        note(f"{source} is a folder on {part.ssh}, so its config files are read from there, over SSH.")
        with reach(part.plan.but(ssh=part.ssh)) as connection:
            files = Agent(connection).call(machine.files, [str(Path(source, name)) for name in _CONFIG_FILES])
    if str(Path(source, "config.json")) not in files:
        raise Refused(f"there is no config.json in {source}", f"correct the path in {part.plan.file}")
    folder.mkdir(parents=True)
    for path, text in files.items():
        (folder / Path(path).name).write_text(text, "utf-8")
    return folder
