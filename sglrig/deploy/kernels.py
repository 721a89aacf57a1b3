"""Says which kernels serve, from what the ranks report, and fails if those are not the ones that should."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from sglrig.agent.probe import machine
from sglrig.base import hints
from sglrig.base.errors import Failed
from sglrig.deploy.tuning import tuners_report
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.plan.model import HOOKED_SM, NO_PROFILE, Model, Plan, Worker

_HINT = "except on Ampere, `kernels: stock` in the host file serves without them"
_CALLS = ("attention", "indexer")
Key = dict[str, str | None]


class ProcessReport(BaseModel):
    """What sglrig_kernels/plugin.py writes in each of a worker's processes."""

    hooks: list[str]
    problems: list[str]
    served: dict[str, list[str]]
    reasons: dict[str, list[str]] = {}
    key: Key | None = None


class TunedTable(BaseModel):
    path: str
    key: Key
    has_winners: bool


@dataclass(frozen=True)
class Reports:
    processes: list[ProcessReport]
    tables: Sequence[TunedTable] = ()


def reports_on(
    connections: Connections, model: Model, folders_of: Callable[[Worker], tuple[Path, Path]] | None = None
) -> dict[str, Reports]:
    """Returns each worker's reports. `folders_of` gives its processes' folder, and its tuner's."""
    reports = {}
    for worker in model.workers if model.kernels != "stock" else ():
        deployed = Path("/run", worker.unit.removesuffix(".service")), tuners_report(worker)
        own, tuners = map(str, folders_of(worker) if folders_of else deployed)
        texts = Agent(connections[worker.machine]).call(machine.kernel_reports, [own, tuners])
        reports[worker.name] = Reports(
            list(map(ProcessReport.model_validate_json, texts[own])),
            list(map(TunedTable.model_validate_json, texts[tuners])),
        )
    return reports


def prove_live(plan: Plan, model: Model, reports: Mapping[str, Reports]) -> str:
    """Returns which kernels serve one model, and why wherever that is stock. It raises if they are wrong."""
    if model.kernels == "stock":
        why = why_all_stock(plan, model)
        return f"stock (attention: stock; indexer: stock), because {why}" if why else "stock"
    for worker in model.workers:
        _check_hooks(model, worker, reports[worker.name].processes)
        _check_tables(plan, worker, reports[worker.name])
    processes = [one for worker in model.workers for one in reports[worker.name].processes]
    served = _merged([one.served for one in processes])
    reasons = _merged([one.reasons for one in processes])
    if not served:
        _check_unreached(model, reports)
        return f"{model.kernels}, hooks live (no call has reached them)"
    for what in _CALLS:
        if what not in served:
            served[what], reasons[what] = ["stock"], ["SGLang has not called the function that is hooked"]
    calls = "; ".join(f"{what}: {', '.join(backends)}" for what, backends in sorted(served.items()))
    causes = [
        f". For {what}, stock serves because {', and '.join(reasons.get(what, ['no table was found']))}"
        for what in _CALLS
        if "stock" in served[what]
    ]
    if plan.takes_ampere_route(model.workers[0]):
        causes = [". This is the Ampere route", *(f". For {what}, {why[0]}" for what, why in reasons.items())]
    return f"{model.kernels}, hooks live ({calls}){''.join(causes)}"


def why_all_stock(plan: Plan, model: Model) -> str | None:
    """Says why a model that the kernels are for does not load them. It is None for any other model."""
    detected = model.detected
    if not (model.sparse_mla or (detected and detected.reasoning_parser == "deepseek-v4")):
        return None
    if plan.card.sm not in HOOKED_SM:
        return "SGLang calls sglrig's kernels on sm_120 and Ampere only"
    if model.profile == NO_PROFILE and not model.sparse_mla:
        return "the host file names no profile: add `profile: deepseek-v4-flash`"
    return "the host file asks for it"


def _check_hooks(model: Model, worker: Worker, processes: list[ProcessReport]) -> None:
    if problems := sorted({problem for one in processes for problem in one.problems}):
        raise Failed(f"the kernels' hooks failed in {worker.name}", _HINT, "\n".join(problems))
    if sum("attention" in one.hooks for one in processes) < max(1, len(worker.gpus)):
        raise Failed(
            f"{worker.name} did not load the kernels' plugin",
            f"if SGLANG_PLUGINS is set, add sglrig_kernels to it. {_HINT}",
        )
    used = {backend for one in processes for backend in one.served.get("attention", ())}
    if (worker.gpus or model.sparse_mla) and model.kernels != "auto" and model.kernels not in used:
        reasons = _merged([one.reasons for one in processes]).get("attention", [])
        message = f"no attention call of {worker.name} reached the {model.kernels} kernel"
        raise Failed(message, _HINT, "\n".join(reasons))


def _check_tables(plan: Plan, worker: Worker, reports: Reports) -> None:
    for table in (one for one in reports.tables if one.has_winners):
        for rank in reports.processes:
            if rank.key and rank.key["card"] == table.key["card"] and table.path not in rank.served["table"]:
                differences = [
                    f"{name}: {table.key.get(name) or 'unset'} for the tuner, {value or 'unset'} for the rank"
                    for name, value in rank.key.items()
                    if table.key.get(name) != value
                ]
                raise Failed(
                    f"the kernels' table has winners, and a rank of {worker.name} does not use it",
                    f"move any drop-in's variables into {plan.file}. If the table was deleted, run "
                    f"{hints.command('tune', plan.file)}. {_HINT}",
                    "\n".join(differences) or f"the rank cannot read {table.path}",
                )


def _check_unreached(model: Model, reports: Mapping[str, Reports]) -> None:
    if any(table.has_winners for one in reports.values() for table in one.tables):
        raise Failed(
            f"the kernels' table has winners, and no call of {model.name} has reached their hooks",
            f"a flag may have chosen another attention backend. {_HINT}",
        )


def _merged(lists: Sequence[Mapping[str, list[str]]]) -> dict[str, list[str]]:
    names = {name for one in lists for name in one}
    return {name: sorted({text for one in lists for text in one.get(name, ())}) for name in names}
