"""`sglrig plan --resolve`: the rehearsal on this machine, in the release's CPU runtime."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from sglrig import launch, records
from sglrig.agent.probe.machine import missing_packages
from sglrig.apt import install_packages
from sglrig.console import say, step
from sglrig.errors import Failed, refuse_any
from sglrig.hardening import CACHE_VARIABLES
from sglrig.plan import Plan, Service
from sglrig.plan.show import describe
from sglrig.resolve import rehearse
from sglrig.resolve.checkpoints import config_folder
from sglrig.resolve.model import Resolution, with_detections
from sglrig.resolve.show import describe_resolution
from sglrig.runtime import bundles
from sglrig.runtime.local import local_runtime
from sglrig.runtime.system import system_needs
from sglrig.upgrade.prepare import recipe_of


def resolve(plan: Plan) -> Resolution:
    install_packages(missing_packages(system_needs("cpu")))
    runtime = local_runtime(recipe_of(plan, "cpu"))
    with tempfile.TemporaryDirectory() as scratch, step(f"Rehearse with SGLang {plan.sglang}"):
        bundle = bundles.pack(Path(scratch))

        def helper(
            words: Sequence[str], env: Mapping[str, str] | None = None
        ) -> subprocess.CompletedProcess[str]:
            argv = launch.agent_command(runtime, bundle, *words)
            try:
                return subprocess.run(
                    argv,
                    env=env,
                    cwd=runtime,
                    capture_output=True,
                    errors="replace",
                    timeout=rehearse.SECONDS,
                )
            except subprocess.TimeoutExpired:
                return subprocess.CompletedProcess(argv, 1, "", f"no result within {rehearse.SECONDS} s")

        parts = {source: part for part in plan.by_model() for source in (*part.weights, *part.downloads)}
        found = {
            source: config_folder(part, source, Path(scratch, str(number), Path(source).name), helper)
            for number, (source, part) in enumerate(parts.items())
        }
        folders = {source: folder for source, (folder, _) in found.items()}

        def run(worker: Service) -> subprocess.CompletedProcess[str]:
            # The host's cache folders are not to be made on this machine.
            own = {name: value for name, value in worker.env.items() if name not in CACHE_VARIABLES}
            env = launch.local_environment(worker.model_copy(update={"env": own}), runtime)
            env |= {"HF_HUB_OFFLINE": "1", "SGLANG_CACHE_DIR": scratch, "FLASHINFER_WORKSPACE_BASE": scratch}
            return helper(
                ["rehearsal", rehearse.request(plan.of(worker), launch.with_paths(worker.argv, folders))], env
            )

        workers = rehearse.rehearse(plan, plan.workers, run)
    origins = "; ".join(origin for _, origin in found.values())
    return Resolution(checkpoint=origins or plan.model.source, workers=workers)


def show_resolved(plan: Plan, as_json: bool) -> None:
    resolution = resolve(plan)
    plan = with_detections(plan, resolution.workers)
    if as_json:
        say(json.dumps(plan.model_dump() | {"resolved": resolution.model_dump()}, indent=2))
    else:
        say(f"{describe(plan)}\n\n{describe_resolution(resolution)}")
    records.save(plan, "resolve", resolution.model_dump())
    refuse_any(resolution.problems(plan.sglang, f"correct it in {plan.file}"))
    for worker in resolution.workers:
        if worker.unfinished:
            hint = "the plan may still be sound: a deploy goes on after a warning"
            raise Failed(f"the rehearsal of {worker.name} did not finish", hint, worker.unfinished)
