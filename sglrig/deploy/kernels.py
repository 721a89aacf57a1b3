"""The kernels' part in a deploy: tuning while the cards are free, and proof that the hooks are live."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sglrig.console import note
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.jobs import Job, job_on
from sglrig.errors import Failed
from sglrig.host.connection import Connection
from sglrig.host.facts import ask
from sglrig.plan import Plan, Service

TUNE_SECONDS = 300
_HEADS = 64
_WAY_OUT = "`kernels: stock` in the host file serves without them"


def tuning(plan: Plan, starting: Sequence[str], again: bool = False) -> Job | None:
    """On the first card of a worker that is about to start, since that card is free."""
    worker = next((one for one in plan.workers if one.unit in starting), None)
    if plan.kernels != "auto" or worker is None:
        return None
    words = ["-m", "sglrig_kernels", "tune", *([] if again else ["--if-missing"])]
    heads = sorted({_heads(one) for one in plan.workers})
    return job_on(plan, worker, "tune", [*words, "--heads", *map(str, heads)], TUNE_SECONDS)


def report_tuning(connection: Connection, job: Job) -> bool:
    _, said = job.outcome(connection, lines=8)
    if not (finished := "Table complete: " in said):
        note("warning: the tuning did not finish, so stock serves the shapes that it did not reach")
        note("\n".join(f"  | {line}" for line in said.splitlines()))
    return finished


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
        reports[worker.name] = ask(fleet[worker.machine], kernel_reports=[[folder]]).kernel_reports[folder]
    return reports


def prove_live(plan: Plan, reports: Mapping[str, Sequence[str]]) -> str:
    """`reports` holds those of each worker's processes, once it has served. Returns what serves."""
    if plan.kernels == "stock":
        return "stock"
    served: dict[str, set[str]] = {}
    for worker in plan.workers:
        own = [json.loads(text) for text in reports[worker.name]]
        if problems := sorted({problem for report in own for problem in report["problems"]}):
            raise Failed(f"the kernels' hooks failed in {worker.name}", _WAY_OUT, "\n".join(problems))
        if sum("attention" in report["hooks"] for report in own) < max(1, len(worker.gpus)):
            raise Failed(
                f"{worker.name} did not load the kernels' plugin",
                f"if SGLANG_PLUGINS is set, add sglrig_kernels to it. {_WAY_OUT}",
            )
        used = {backend for report in own for backend in report["served"].get("attention", ())}
        if worker.gpus and plan.kernels != "auto" and plan.kernels not in used:
            raise Failed(f"no attention call of {worker.name} reached the {plan.kernels} kernel", _WAY_OUT)
        for report in own:
            for what, backends in report["served"].items():
                served.setdefault(what, set()).update(backends)
    calls = "; ".join(f"{what}: {', '.join(sorted(backends))}" for what, backends in sorted(served.items()))
    return f"{plan.kernels}, hooks live ({calls or 'no call has reached them'})"


def _heads(worker: Service) -> int:
    return _HEADS if "--enable-dp-attention" in worker.argv else _HEADS // max(1, len(worker.gpus))
