"""Tunes the kernels for each worker while its cards are free, with that worker's flags and environment."""

from dataclasses import replace
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.flags import words_of
from sglrig.agent.messages import Job
from sglrig.deploy.jobs import job_on
from sglrig.plan.model import Stack, Worker
from sglrig.plan.units import hardening

TUNE_SECONDS = 300
_REPORTS = layout.HOME / ".cache/sglrig-kernels/tuned"


def tuning_jobs(stack: Stack, again: bool = False) -> dict[str, list[Job]]:
    """Returns the job of each worker that reads a table, by its unit. `again` renews the tables."""
    jobs, renewed = {}, set()
    for worker in (one for one in stack.workers if one.tuning):
        table, report = (worker.machine, worker.tuning), tuners_report(worker)
        anew = again and table not in renewed
        renewed.add(table)
        words = tuner_words(hardening.in_its_unit(stack, worker), report, anew)
        job = job_on(worker, "tune", words, TUNE_SECONDS, hardening.properties(stack, worker))
        verb = "tune" if stack.model_of(worker).kernels == "auto" else "check"
        title = f"{verb} the kernels for {worker.name}" + ("" if anew else ", where no result is stored")
        jobs[worker.unit] = [replace(job, title=title, purpose=report.name)]
    return jobs


def tuner_words(worker: Worker, report: Path, anew: bool = False) -> list[str]:
    """Returns the arguments for the runtime's Python. The worker must have the paths that it will see."""
    options = [*([] if anew else ["--if-missing"]), *([] if worker.gpus else ["--rehearse"])]
    return ["-m", "sglrig_kernels", "tune", *options, f"--report={report}", "--", *words_of(worker.flags)]


def tuners_report(worker: Worker) -> Path:
    """Returns the folder on the host in which the tuner names the tables that it has for a worker."""
    return _REPORTS / "-".join([worker.runtime, worker.tuning, *map(str, worker.gpus)])
