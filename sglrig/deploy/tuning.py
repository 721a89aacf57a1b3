"""Tunes the kernels for each worker while its cards are free, with that worker's flags and environment."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.messages import Job
from sglrig.deploy.jobs import job_on
from sglrig.plan import Plan, Service
from sglrig.plan.units import hardening

TUNE_SECONDS = 300
_REPORTS = layout.HOME / ".cache/sglrig-kernels/tuned"


def tuning_jobs(plan: Plan, again: bool = False) -> dict[str, list[Job]]:
    """Returns the job of each worker that reads a table, by its unit. `again` renews the tables."""
    jobs, renewed = {}, set()
    for worker in (one for one in plan.workers if one.tuning):
        part, table = plan.of(worker), (worker.machine, worker.tuning)
        argv = hardening.worker_argv(part, worker)
        report, anew = tuners_report(plan, worker), again and table not in renewed
        renewed.add(table)
        words = tuner_words(worker, argv, report, anew)
        job = job_on(part, worker, "tune", words, TUNE_SECONDS, hardening.properties(part, worker))
        verb = "tune" if part.kernels == "auto" else "check"
        title = f"{verb} the kernels for {worker.name}" + ("" if anew else ", where no result is stored")
        jobs[worker.unit] = [replace(job, title=title, purpose=report.name)]
    return jobs


def tuner_words(worker: Service, argv: Sequence[str], report: Path, anew: bool = False) -> list[str]:
    """Returns the arguments for the runtime's Python. `argv` is the worker's, with the paths that it sees."""
    options = [*([] if anew else ["--if-missing"]), *([] if worker.gpus else ["--rehearse"])]
    return ["-m", "sglrig_kernels", "tune", *options, f"--report={report}", "--", *argv[2:]]


def tuners_report(plan: Plan, worker: Service) -> Path:
    """Returns the folder on the host in which the tuner names the tables that it has for a worker."""
    return _REPORTS / "-".join([plan.runtime, worker.tuning, *map(str, worker.gpus)])
