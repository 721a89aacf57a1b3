"""`sglrig run`: a plan's services in the foreground on this machine, without systemd."""

import os
import re
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sglrig.agent import listeners, registration
from sglrig.agent.hooks.compile_jobs import jobs_that_fit
from sglrig.agent.hooks.ready import open_to_the_network
from sglrig.agent.system import answers
from sglrig.base.apt import install_packages
from sglrig.base.console import note, say, warn
from sglrig.base.errors import Failed, Refused, refuse_any
from sglrig.base.paths import cache_dir
from sglrig.base.processes import Child, Children, Interrupted, run_step
from sglrig.deploy.prepare.secrets import key_problems
from sglrig.deploy.readiness import prove_serving, wait_until_ready
from sglrig.deploy.tuning import TUNE_SECONDS, tuner_words, tuners_report
from sglrig.host.capacity import save_capacity
from sglrig.host.endpoints import announced
from sglrig.host.preflight.machine import run_problems
from sglrig.host.preflight.survey import survey
from sglrig.host.records import Records
from sglrig.host.rehearsal.local import rehearse_here
from sglrig.host.rehearsal.model import with_detections
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.plan import hub
from sglrig.plan.files import shipped_profiles
from sglrig.plan.model import LOCAL, MAIN, NO_PROFILE, PARSERS, Model, Plan, Service, Worker
from sglrig.plan.units import launch
from sglrig.plan.units.rendering import as_the_router_lists
from sglrig.runtime import archives
from sglrig.runtime.local import local_runtime
from sglrig.series.prepare import recipes_of
from sglrig.verify.failed_starts import causes_in
from sglrig.verify.key import api_key


def run(plan: Plan, once: bool) -> None:
    if len(plan.machines) > 1:
        raise Refused(f"{plan.file} has workers on other machines", "`run` starts only this one's: deploy it")
    if plan.notifications.urls or plan.notifications.heartbeat:
        warn("`run` has no canary, so notify and heartbeat take effect only in a deploy")
    here = Connections(plan.but(ssh=LOCAL), as_root=False)
    if hub.wanted(plan, plan.workers):
        _prepare(plan)
        plan = _with_weights(plan)
    if not (plan.stand_in or all(map(_parses_as_shipped, plan.models))):
        rehearsal = rehearse_here(plan.but(ssh=LOCAL))
        refuse_any(rehearsal.problems(plan.sglang, f"correct it in {plan.file}"))
        plan = with_detections(plan, rehearsal.workers)
    with started(plan) as services, announced(plan):
        try:
            for model in plan.models:
                settings = prove_serving(here, plan, model, api_key(), partial(_reports_of, plan))
                save_capacity(plan, model, settings)
        except Failed:
            services.stop_if_any_died()
            raise
        if not once:
            say(f"Serving {', '.join(one.name for one in plan.models)} at {plan.url}/v1. Ctrl-C stops it.")
            with suppress(Interrupted):  # the normal way to end
                while True:
                    services.stop_if_any_died()
                    time.sleep(0.5)
        note("Stopping")


@dataclass(frozen=True)
class Foreground:
    """The services as this process's children."""

    services: list[Service]
    children: dict[str, Child]

    def waiting(self) -> list[Service]:
        self.stop_if_any_died()
        return [one for one in self.services if not answers(one.ready_url)]

    def output(self, service: Service) -> tuple[str, bool]:
        return self.children[service.name].output(100), False

    def failure(self, service: Service, message: str) -> Failed:
        child = self.children[service.name]
        causes = causes_in(child.log.read_text(errors="replace"), service)
        return Failed(message, f"the whole log is {child.log}", child.output(), causes)

    def stop_if_any_died(self) -> None:
        for service in self.services:
            if (status := self.children[service.name].process.poll()) is not None:
                how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
                raise self.failure(service, f"{service.name} {how}")


def _prepare(plan: Plan) -> None:
    """Refuses what cannot start on this machine, and installs the packages that it lacks."""
    facts = survey(Connection(), plan.on(MAIN), reader=None)
    refuse_any([*run_problems(plan.on(MAIN), facts), *key_problems(plan, None)])
    install_packages(facts.missing_packages)


def _with_weights(plan: Plan) -> Plan:
    """Downloads each model that has a hub id, and pins it to the commit of its last run, as a deploy does."""
    before, commits, cache = Records.of(plan).commits(), {}, ""
    for reference, revision in hub.wanted(hub.pinned(plan, before), plan.workers).items():
        runtime, log = local_runtime(recipes_of(plan)[plan.base_runtime]), log_folder(plan) / "download.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        words = ["jobs.config_files", hub.parts(reference)[0], revision, "weights"]
        argv = launch.agent_command(runtime, archives.pack(log.parent), *words)
        run_step(f"Download {reference}", argv, log, os.environ | plan.workers[0].env)
        snapshot = Path(re.findall(r"(?m)^/.*/snapshots/\w+$", log.read_text(errors="replace"))[-1])
        commits[reference], cache = snapshot.name, str(snapshot.parents[2])
    for line in hub.moves(before, commits):
        note(line)
    Records.of(plan).save_commits(commits)
    return hub.pinned(plan, commits, cache)


def _parses_as_shipped(model: Model) -> bool:
    """Whether a model has the checkpoint, the template and the parsers of a shipped profile."""
    flags = (*PARSERS, "chat-template")
    return model.profile != NO_PROFILE and any(
        profile.model == model.source
        and all(one.flag(name) == profile.args.get(name) for one in model.workers for name in flags)
        for profile in shipped_profiles()
    )


@contextmanager
def started(plan: Plan) -> Iterator[Foreground]:
    """Starts the plan's services, and keeps them running until the block ends."""
    _prepare(plan)
    recipes = recipes_of(plan)
    runtimes = {one.name: local_runtime(recipes[one.runtime]) for one in plan.services}
    logs = log_folder(plan)
    for service in plan.services:
        shutil.rmtree(_reports(plan, service), ignore_errors=True)
        _reports(plan, service).mkdir(parents=True)
    archive = archives.pack(logs)
    jobs = {"MAX_JOBS": str(jobs_that_fit(while_serving=False))}
    _tune(plan, runtimes, jobs)
    # A shell's usual limit is 1,024 open files, and each stream takes two in the router.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Children() as children:
        running = {}
        for service in plan.services:
            runtime = runtimes[service.name]
            running[service.name] = children.start(
                launch.command(service, runtime, archive),
                logs / f"{service.name}.log",
                jobs
                | launch.local_environment(service, runtime)
                | {"SGLRIG_KERNELS_REPORTS": str(_reports(plan, service))}
                | (_routers_folders(plan) if service.role == "router" else {}),
                runtime,
            )
        note(f"Started {', '.join(running)}. Their logs are in {logs}")
        foreground = Foreground(plan.services, running)
        wait_until_ready(foreground, plan.services)
        for worker in plan.workers:
            if ports := listeners.of_processes(running[worker.name].session()):
                raise Failed(open_to_the_network(worker.name, ports))
        if plan.models[1:]:  # the router is ready as soon as it has any one of them
            workers = list(map(as_the_router_lists, plan.workers))
            key = registration.smg_key(router_folder(plan))
            registration.until(lambda: registration.add_missing(plan.router.url, workers, key))
        yield foreground


def _routers_folders(plan: Plan) -> dict[str, str]:
    """Returns the variables by which systemd would name them. The records outlast the run."""
    (state := Records.of(plan).router_state).mkdir(parents=True, exist_ok=True)
    return {"RUNTIME_DIRECTORY": str(router_folder(plan)), "STATE_DIRECTORY": str(state.absolute())}


def _tune(plan: Plan, runtimes: dict[str, Path], env: dict[str, str]) -> None:
    """Tunes as a deploy does. The workers start however that ends, and then say what serves."""
    first = {_reports_of(plan, one)[1]: one for one in reversed(plan.workers) if one.tuning}
    for report, worker in reversed(first.items()):
        runtime = runtimes[worker.name]
        shutil.rmtree(report, ignore_errors=True)
        try:
            run_step(
                f"Tune the kernels for {worker.name}",
                [str(runtime / "bin/python"), *tuner_words(hub.from_snapshots(worker), report)],
                log_folder(plan) / f"{worker.name}-tuning.log",
                env | launch.local_environment(worker, runtime),
                TUNE_SECONDS,
                runtime,
            )
        except Failed as error:
            warn(f"{error.problems[0].message}: {error.problems[0].help}")


def _reports_of(plan: Plan, worker: Worker) -> tuple[Path, Path]:
    """Returns the folder in which a worker's processes report their kernels, and the tuner's."""
    return _reports(plan, worker), log_folder(plan) / "tuned" / tuners_report(worker).name


def log_folder(plan: Plan) -> Path:
    return cache_dir().absolute() / "logs" / f"{plan.host}-{plan.router.port}"


def router_folder(plan: Plan) -> Path:
    return _reports(plan, plan.router)


def _reports(plan: Plan, service: Service) -> Path:
    return log_folder(plan) / f"{service.name}-reports"
