"""Runs the rehearsal for each of a plan's workers, here or on a host, and judges the results."""

import json
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sglrig.base.errors import tail
from sglrig.host.rehearsal.judge import judge, judge_parsers
from sglrig.host.rehearsal.model import RehearsedWorker
from sglrig.plan.model import Plan, Worker

SECONDS = 900
_AT_ONCE = 2  # each takes about 1.5 GiB, beside whatever serves
_MARK = "sglrig-rehearsal: "
_REPORTED_SHARE = 0.995  # nvidia-smi gives a little less than the maker's figure

Runner = Callable[[Worker], subprocess.CompletedProcess[str]]


def request(plan: Plan, argv: Sequence[str], memory_mib: int | None = None, sizes: bool = True) -> str:
    """Returns the rehearsal's argument.

    `memory_mib` is the real card's, where that is known. Without `sizes`, it ends with the parsers.
    """
    memory = memory_mib or int(plan.card.memory_gb * 1024 * _REPORTED_SHARE)
    card = {"name": plan.card.name, "sm": plan.card.sm, "memory_mib": memory} if plan.card.sm else None
    return json.dumps({"argv": list(argv), "card": card, "sizes": sizes})


def rehearse(plan: Plan, workers: Sequence[Worker], run: Runner, whole: bool = True) -> list[RehearsedWorker]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = [
            _read(worker, result) for worker, result in zip(workers, pool.map(run, workers), strict=True)
        ]
    for worker, rehearsed in zip(workers, found, strict=True):
        judge_parsers(worker, rehearsed)
    if whole:
        judge(plan, workers, found)
    return found


def _read(worker: Worker, result: subprocess.CompletedProcess[str]) -> RehearsedWorker:
    for line in result.stdout.splitlines():
        if line.startswith(_MARK):
            return RehearsedWorker(name=worker.name, **json.loads(line.removeprefix(_MARK)))
    return RehearsedWorker(
        name=worker.name, unfinished=tail(result.stderr, 5) or f"exit status {result.returncode}"
    )
