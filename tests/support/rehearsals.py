"""Makes the rehearsals that `sglrig profiles` lists. Run it as `python -m tests.support.rehearsals`."""

import hashlib
import json
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from sglrig.base.errors import Refused
from sglrig.base.paths import HOSTS, REHEARSALS
from sglrig.host.rehearsal.checkpoints import described
from sglrig.host.rehearsal.local import rehearse_here
from sglrig.plan import plan_of
from sglrig.plan.cards import CARDS
from sglrig.plan.catalog import LEAST_CONTEXT, MOST_GPUS, ROOMY_CONTEXT, release_for
from sglrig.plan.files import profiles_by_name, sources_of
from sglrig.plan.model import AMPERE_SM
from tests.support.cli import SGLRIG

GPU_PROFILES = {name: one for name, one in profiles_by_name().items() if one.min_sm}
GPU_CARDS = [card for card in CARDS.values() if card.sm]


def resolve(path, shipped, keys):
    document = yaml.safe_load((HOSTS / f"{shipped}.yml").read_text()) | keys
    path.write_text(yaml.safe_dump(document))
    argv = ["env", "HF_HUB_OFFLINE=1", f"HF_HOME={path}.hub", SGLRIG, "plan", path, "--resolve", "--json"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=900)
    assert result.stdout, result.stderr
    return result, json.loads(result.stdout)["resolved"]["workers"]


def inputs_of(name: str) -> str:
    """Returns a digest of what decides a profile's rehearsals."""
    profile = GPU_PROFILES[name]
    keys = profile.model_dump(
        include={"args", "env", "min_sm", "weights_gb", "weights_in_ram_gb", "tensor_parallel"}
    )
    if profile.on_ampere and profile.min_sm < max(AMPERE_SM):
        keys["on_ampere"] = profile.on_ampere.model_dump(include={"args", "env"})
    cards = [(card.name, card.memory_gb, card.sm) for card in GPU_CARDS]
    inputs = [keys, described(profile.checkpoint), release_for(profile), cards]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:12]


def fits(name: str, card: str) -> list[dict[str, Any]]:
    """Rehearses one worker on more and more cards, until it is roomy."""
    profile, found = GPU_PROFILES[name], []
    for count in (one for one in profile.tensor_parallel if one <= MOST_GPUS):
        keys = {"ssh": "local", "card": card, "profile": name, "sglang": release_for(profile)}
        workers = [{"role": "both", "gpus": f"0-{count - 1}"}]
        try:
            plan = plan_of(sources_of(keys | {"workers": workers}, Path("stored.yml")))
        except Refused:
            continue
        (worker,) = rehearse_here(plan).workers
        print(
            name,
            count,
            card,
            worker.budget,
            worker.settings.get("graph_requests"),
            worker.refusals,
            worker.unfinished,
        )
        if worker.unfinished:
            break  # it says nothing of this card
        if worker.budget and not worker.refusals and worker.budget.context >= LEAST_CONTEXT:
            found.append(
                {"card": card, "gpus": count} | worker.budget.model_dump(include={"context", "requests"})
            )
            if worker.budget.context >= ROOMY_CONTEXT:
                break
    return found


def main() -> None:
    """Rehearses each profile that has changed since its rehearsals were stored."""
    stored = json.loads(REHEARSALS.read_bytes())
    with tempfile.TemporaryDirectory() as empty, ProcessPoolExecutor(2) as pool:
        os.environ.update(
            HF_HUB_OFFLINE="1", HF_HOME=empty
        )  # so that the descriptions stand for the checkpoints
        for name in GPU_PROFILES:
            if stored.get(name, {}).get("inputs") != inputs_of(name):
                found = pool.map(partial(fits, name), (card.name for card in GPU_CARDS))
                stored[name] = {"inputs": inputs_of(name), "fits": [one for own in found for one in own]}
                REHEARSALS.write_text(_as_text({one: stored[one] for one in GPU_PROFILES if one in stored}))


def _as_text(stored: dict[str, Any]) -> str:
    """Writes a line for each rehearsal, so that a diff shows what has changed."""
    entries = [
        f'"{name}": {{"inputs": "{one["inputs"]}", "fits": [\n  '
        + ",\n  ".join(map(json.dumps, one["fits"]))
        + "\n]}"
        for name, one in stored.items()
    ]
    return "{\n" + ",\n".join(entries) + "\n}\n"


if __name__ == "__main__":
    main()
