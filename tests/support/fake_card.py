"""Runs one of the simulations that take a rehearsal's request."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sglrig.agent.rehearsal import MARK
from sglrig.base.paths import ASSETS
from sglrig.host.rehearsal import rehearse
from sglrig.plan.model import Plan
from sglrig.plan.units import launch
from sglrig.plan.units.hardening import CACHE_VARIABLES
from sglrig.runtime.local import local_runtime
from sglrig.series.prepare import recipe_of


def on_a_fake_card(plan: Plan, model: Path, module: str, *words: str, env: Mapping[str, str]) -> Any:
    """Gives it the plan's first worker, with the model in that folder, and returns what it prints."""
    runtime, worker = local_runtime(recipe_of(plan, "cpu")), plan.workers[0]
    own = {name: value for name, value in worker.env.items() if name not in CACHE_VARIABLES}
    worker = worker.but(env={**own, **env}).with_values({"model-path": str(model)})
    variables = launch.local_environment(worker, runtime) | {
        **dict.fromkeys(("SGLANG_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE"), str(model.parent)),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": f"{ASSETS}:{ASSETS / 'simulation'}",
    }
    argv = [str(runtime / "bin/python"), "-m", module, rehearse.request(plan, worker.argv), *words]
    done = subprocess.run(argv, env=variables, capture_output=True, text=True, timeout=3600)
    assert MARK in done.stdout, done.stderr[-3000:]
    return json.loads(done.stdout.rpartition(MARK)[2])
