"""Rehearses the new workers on their host and compiles their large kernels, while the old ones serve."""

import subprocess
from collections.abc import Sequence

from sglrig.agent import layout
from sglrig.agent.hooks.compile_jobs import jobs_that_fit
from sglrig.agent.probe.facts import Facts
from sglrig.agent.unit_facts import facts_of, restart_reason
from sglrig.base import hints
from sglrig.base.console import note, step, warn
from sglrig.base.errors import Failed, tail
from sglrig.deploy.jobs import job_on, run_job
from sglrig.deploy.prepare.flags import check_flag_names, check_flags
from sglrig.deploy.prepare.provision import unbuilt
from sglrig.host.records import Records
from sglrig.host.rehearsal import rehearse
from sglrig.host.rehearsal.judge import judge_pairing
from sglrig.host.rehearsal.model import Rehearsal
from sglrig.host.rehearsal.show import what_fits
from sglrig.host.remote.agent import Agent, archive_line, bootstrapped
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release
from sglrig.plan.model import Plan, Worker
from sglrig.plan.units import hardening
from sglrig.plan.units.rendering import agent_command

COMPILE_SECONDS = 6 * 3600
_UNTOUCHED = f"No service was touched. `{hints.program()} deploy --no-resolve` skips this step"


def rehearse_changes(
    connections: Connections, plan: Plan, release: Release, facts: dict[str, Facts], resolve: bool
) -> dict[str, Rehearsal]:
    """Has the release's own code judge each service that will restart, as far as each machine can yet."""
    rehearsals, rehearsed = {}, []
    changing = to_judge(release, facts)
    for machine, found in facts.items():
        own = [one for one in plan.on(machine).services if one.name in changing]
        missing = unbuilt(plan.on(machine), found)
        for service in (one for one in own if one.runtime in missing):
            check_flag_names(plan, service)
        own = [one for one in own if one.runtime not in missing]
        has_weights = all(cached.complete for cached in found.downloaded.values())
        can_rehearse = has_weights and not plan.stand_in
        workers = [
            one for one in own if isinstance(one, Worker) and can_rehearse and (resolve or one.auto_parsers)
        ]
        check_flags(connections[machine], plan, [one for one in own if one not in workers])
        if workers:
            rehearsals[machine] = rehearse_on(connections[machine], plan, workers, found, resolve)
            rehearsed += workers
    everywhere = Rehearsal(
        checkpoint="", workers=[one for each in rehearsals.values() for one in each.workers]
    )
    judge_pairing(rehearsed, everywhere.workers)
    _refuse(plan, everywhere)
    return rehearsals


def to_judge(release: Release, facts: dict[str, Facts]) -> list[str]:
    """Names the services that change. If one's KV format may change, its peers are judged with it."""
    names, new_format = [], set()
    for service in release.stack.services:
        was, text = facts[service.machine].installed.get(service.unit), release.text_of(service)
        if not was or restart_reason(was.text, text):
            names.append(service.name)
            same = was and facts_of(was.text).kv_format == facts_of(text).kv_format
            if isinstance(service, Worker) and service.role != "both" and not same:
                new_format.add(service.model_name)
    return names + [
        one.name for one in release.stack.workers if one.model_name in new_format and one.name not in names
    ]


def _refuse(plan: Plan, rehearsal: Rehearsal) -> None:
    if problems := rehearsal.problems(plan.sglang, f"correct it in {plan.file}. {_UNTOUCHED}"):
        raise Failed.of(problems)


def rehearse_on(
    connection: Connection, plan: Plan, workers: Sequence[Worker], facts: Facts, whole: bool = True
) -> Rehearsal:
    """Rehearses the workers with the real cards' memory, and raises if SGLang would refuse one.

    Unless it is `whole`, it only chooses their parsers.
    """

    def run(worker: Worker) -> subprocess.CompletedProcess[str]:
        python = str(layout.RUNTIMES / worker.runtime / "bin/python")
        words = [python, *bootstrapped("rehearsal", _request(plan, worker, facts, whole))]
        with connection.private_file(hardening.private_environment(worker)) as private:
            command = hardening.as_worker(plan, worker, words, rehearse.SECONDS, private)
            return connection.run(command, archive_line(), rehearse.SECONDS)

    with step(f"Rehearse {', '.join(worker.name for worker in workers)} with SGLang {plan.sglang}"):
        found = rehearse.rehearse(plan, workers, run, whole)
        rehearsal = Rehearsal(
            checkpoint=f"{', '.join(model.source for model in plan.models)}, on the host", workers=found
        )
        Records.of(plan).save("resolve", rehearsal.model_dump())
        _refuse(plan, rehearsal)
    for one in found:
        if one.unfinished:
            warn(
                f"the rehearsal of {one.name} did not finish, so only its start can judge it",
                tail(one.unfinished, 3),
            )
        if one.unjudged_parsers:
            warn(f"only the smoke test judges the parsers of {one.name}: {one.unjudged_parsers}")
        if one.budget:
            note(f"{one.name} should fit {what_fits(one.budget)}")
        for override in one.overrides:
            warn(f"{one.name}: {override}")
    return rehearsal


def precompile(connection: Connection, plan: Plan, rehearsal: Rehearsal, facts: Facts) -> None:
    """Compiles for one worker after another, so that those that share a module find it built."""
    for one in rehearsal.workers:
        if not one.precompiled:
            continue
        worker = next(worker for worker in plan.workers if worker.name == one.name)
        fitting = str(Agent(connection).call(jobs_that_fit, True))
        # If memory runs out all the same, the kernel is to kill a compiler, and not the running server.
        properties = [*hardening.properties(plan, worker), "Nice=19", "OOMScoreAdjust=1000"]
        words = agent_command(plan, "rehearsal", _request(plan, worker, facts), "compile")[1:]
        jobs = worker.env.get("MAX_JOBS", fitting)
        run_job(
            connection,
            job_on(worker, "compile", words, COMPILE_SECONDS, properties, MAX_JOBS=jobs),
            f"Compile for {worker.name}: {', '.join(one.precompiled)}",
            f"cannot compile the kernels of {worker.name}",
            f"if a compiler was killed, set MAX_JOBS: 1 under env. Else check CUDA_HOME.\n{_UNTOUCHED}",
        )


def _request(plan: Plan, worker: Worker, facts: Facts, whole: bool = True) -> str:
    sizes = [card.memory_mib for card in facts.gpus.cards if card.index in worker.gpus and card.memory_mib]
    argv = hardening.in_its_unit(plan, worker).argv
    return rehearse.request(plan, argv, min(sizes, default=None), whole)
