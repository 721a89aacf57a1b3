"""Rehearses the new workers on their host and compiles their large kernels, while the old ones serve."""

import subprocess
from collections.abc import Sequence

from sglrig import records
from sglrig.console import note, step
from sglrig.deploy.jobs import job_on, run_job
from sglrig.deploy.units import helper
from sglrig.errors import Failed
from sglrig.host import hardening
from sglrig.host.connection import Connection
from sglrig.host.facts import Facts
from sglrig.plan import Plan, Service
from sglrig.resolve import rehearse
from sglrig.resolve.model import Resolution
from sglrig.resolve.show import what_fits
from sglrig.runtime import launch

COMPILE_SECONDS = 6 * 3600
_UNTOUCHED = "No service was touched. `sglrig deploy --no-resolve` skips this step"


def rehearse_on(connection: Connection, plan: Plan, workers: Sequence[Service], facts: Facts) -> Resolution:
    """Raises if SGLang would refuse one of the workers. The real cards' memory counts, and not the plan's."""

    def run(worker: Service) -> subprocess.CompletedProcess[str]:
        command = hardening.as_worker(plan, worker, _command(plan, worker, facts), rehearse.SECONDS)
        return connection.run(command, timeout=rehearse.SECONDS)

    with step(f"Rehearse {', '.join(worker.name for worker in workers)} with SGLang {plan.sglang}"):
        found = rehearse.rehearse(plan, workers, run)
        resolution = Resolution(checkpoint=f"{plan.model.source}, on the host", workers=found)
        records.save(plan, "resolve", resolution.model_dump())
        if problems := resolution.problems(plan.sglang, f"correct it in {plan.file}. {_UNTOUCHED}"):
            raise Failed(problems[0].message, problems[0].help, more=problems[1:])
    for one in found:
        if one.unfinished:
            note(f"warning: the rehearsal of {one.name} did not finish, so only its start can judge it")
            note("\n".join(f"  | {line}" for line in one.unfinished.splitlines()[-3:]))
        if one.budget:
            note(f"{one.name} should fit {what_fits(one.budget)}")
        for override in one.overrides:
            note(f"warning: {one.name}: {override}")
    return resolution


def precompile(connection: Connection, plan: Plan, resolution: Resolution, facts: Facts) -> None:
    """One worker after another, so that those that share a module find it built."""
    for one in resolution.workers:
        if not one.precompiled:
            continue
        worker = next(worker for worker in plan.workers if worker.name == one.name)
        fitting = connection.output(helper(plan, "compile_jobs", "now")).rpartition("=")[2].strip()
        # If memory runs out all the same, the kernel is to kill a compiler, and not the running server.
        properties = [*hardening.properties(plan, worker), "Nice=19", "OOMScoreAdjust=1000"]
        words = [*_command(plan, worker, facts)[1:], "compile"]
        jobs = worker.env.get("MAX_JOBS", fitting)
        run_job(
            connection,
            job_on(plan, worker, "compile", words, COMPILE_SECONDS, properties, MAX_JOBS=jobs),
            f"Compile for {worker.name}: {', '.join(one.precompiled)}",
            f"cannot compile the kernels of {worker.name}",
            f"if a compiler was killed, set MAX_JOBS: 1 under env. Else check CUDA_HOME.\n{_UNTOUCHED}",
        )


def _command(plan: Plan, worker: Service, facts: Facts) -> list[str]:
    sizes = [card.memory_mib for card in facts.gpus.cards if card.index in worker.gpus and card.memory_mib]
    argv = launch.with_paths(worker.argv, hardening.mounted_inputs(plan, worker))
    return helper(plan, "rehearsal", rehearse.request(plan, argv, min(sizes, default=None)))
