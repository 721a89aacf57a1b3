"""The kernels' part in a deploy: tuning while the cards are free, and proof that the hooks are live."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sglrig.agent.messages import Job
from sglrig.agent.probe import machine
from sglrig.deploy.jobs import job_on
from sglrig.errors import Failed
from sglrig.plan import Plan, Service
from sglrig.remote.agent import Agent
from sglrig.remote.fleet import Fleet

TUNE_SECONDS = 300
_HEADS = 64
_HINT = "`kernels: stock` in the host file serves without them"


def tuning_jobs(plan: Plan, again: bool = False) -> dict[str, Job]:
    """Returns, for each worker's unit, the job that tunes the kernels on its first card."""
    return {unit: job for part in plan.by_model() for unit, job in _tuning_jobs(part, again).items()}


def _tuning_jobs(plan: Plan, again: bool) -> dict[str, Job]:
    if plan.kernels != "auto":
        return {}
    words = ["-m", "sglrig_kernels", "tune", *([] if again else ["--if-missing"]), "--heads"]
    words += map(str, sorted({_heads(one) for one in plan.workers}))
    title = "tune the kernels" + " for the shapes that have no result yet" * (not again)
    return {
        one.unit: replace(job_on(plan, one, "tune", words, TUNE_SECONDS), title=title) for one in plan.workers
    }


def _runtime_directory(worker: Service) -> Path:
    return Path("/run", worker.unit.removesuffix(".service"))


def reports_on(
    fleet: Fleet, plan: Plan, folder_of: Callable[[Service], Path] = _runtime_directory
) -> dict[str, list[str]]:
    if plan.kernels == "stock":
        return {}
    reports = {}
    for worker in plan.workers:
        folder = str(folder_of(worker))
        reports[worker.name] = Agent(fleet[worker.machine]).call(machine.kernel_reports, [folder])[folder]
    return reports


def prove_live(plan: Plan, reports: Mapping[str, Sequence[str]]) -> str:
    """Returns which kernels serve, or raises. `reports` holds those of each worker's processes."""
    if plan.kernels == "stock":
        return "stock"
    served: dict[str, set[str]] = {}
    for worker in plan.workers:
        own = [json.loads(text) for text in reports[worker.name]]
        if problems := sorted({problem for report in own for problem in report["problems"]}):
            raise Failed(f"the kernels' hooks failed in {worker.name}", _HINT, "\n".join(problems))
        if sum("attention" in report["hooks"] for report in own) < max(1, len(worker.gpus)):
            raise Failed(
                f"{worker.name} did not load the kernels' plugin",
                f"if SGLANG_PLUGINS is set, add sglrig_kernels to it. {_HINT}",
            )
        used = {backend for report in own for backend in report["served"].get("attention", ())}
        if worker.gpus and plan.kernels != "auto" and plan.kernels not in used:
            raise Failed(f"no attention call of {worker.name} reached the {plan.kernels} kernel", _HINT)
        for report in own:
            for what, backends in report["served"].items():
                served.setdefault(what, set()).update(backends)
    calls = "; ".join(f"{what}: {', '.join(sorted(backends))}" for what, backends in sorted(served.items()))
    return f"{plan.kernels}, hooks live ({calls or 'no call has reached them'})"


def _heads(worker: Service) -> int:
    return _HEADS if "--enable-dp-attention" in worker.argv else _HEADS // max(1, len(worker.gpus))
