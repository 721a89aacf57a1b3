"""`sglrig run`: a plan's services in the foreground on this machine, without systemd."""

import os
import re
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sglrig.agent import listeners, registration
from sglrig.agent.hooks.compile_jobs import jobs_that_fit
from sglrig.agent.hooks.ready import open_to_the_network
from sglrig.agent.hooks.stages import Startup
from sglrig.agent.probe.machine import answering
from sglrig.base import simulated
from sglrig.base.apt import install_packages
from sglrig.base.console import note, say, step
from sglrig.base.errors import Failed, Refused, refuse_any
from sglrig.base.paths import cache_dir
from sglrig.base.processes import Child, Children, Interrupted, run_step
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.prepare.secrets import key_problems
from sglrig.deploy.tuning import TUNE_SECONDS, tuner_words, tuners_report
from sglrig.host import records
from sglrig.host.capacity import measured
from sglrig.host.endpoints import announced, endpoint_of
from sglrig.host.preflight.machine import run_problems
from sglrig.host.preflight.survey import survey
from sglrig.host.rehearsal.local import rehearse_here
from sglrig.host.rehearsal.model import with_detections
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.plan import Plan, Service, hub
from sglrig.plan.files import shipped_profiles
from sglrig.plan.model import LOCAL, NO_PROFILE, PARSERS
from sglrig.plan.units import launch
from sglrig.plan.units.rendering import as_the_router_lists
from sglrig.runtime import archives
from sglrig.runtime.local import local_runtime
from sglrig.series.prepare import recipes_of
from sglrig.verify.failed_starts import causes_in
from sglrig.verify.smoke_test import START_SECONDS, smoke_test


def run(plan: Plan, once: bool) -> None:
    if len(plan.machines) > 1:
        raise Refused(f"{plan.file} has workers on other machines", "`run` starts only this one's: deploy it")
    here = Connections(plan.model_copy(update={"ssh": LOCAL}), as_root=False)
    if hub.wanted(plan):
        _prepare(plan)
        plan = _with_weights(plan)
    if simulated.runs_sglang(plan) and not all(map(_parses_as_shipped, plan.by_model())):
        rehearsal = rehearse_here(plan.model_copy(update={"ssh": LOCAL}))
        refuse_any(rehearsal.problems(plan.sglang, f"correct it in {plan.file}"))
        plan = with_detections(plan, rehearsal.workers)
    with started(plan) as stack, announced(plan):
        try:
            for part in plan.by_model():
                _test_model(part, here)
        except Failed:
            _stop_if_any_died(stack, plan)
            raise
        if not once:
            names = ", ".join(part.model.name for part in plan.by_model())
            say(f"Serving {names} at {plan.url}/v1. Ctrl-C stops it.")
            _watch(stack, plan)
        note("Stopping")


def _prepare(plan: Plan) -> None:
    """Refuses what cannot start on this machine, and installs the packages that it lacks."""
    facts = survey(Connection(), plan, reader=None)
    refuse_any([*run_problems(plan, facts), *key_problems(plan, None)])
    install_packages(facts.missing_packages)


def _with_weights(plan: Plan) -> Plan:
    """Downloads each model that has a hub id, and pins it to the commit of its last run, as a deploy does."""
    before, commits, cache = records.commits(plan), {}, ""
    for reference, revision in hub.wanted(hub.pinned(plan, before)).items():
        runtime, log = local_runtime(recipes_of(plan)[plan.runtime]), log_folder(plan) / "download.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        words = ["jobs.config_files", hub.parts(reference)[0], revision, "weights"]
        argv = launch.agent_command(runtime, archives.pack(log.parent), *words)
        run_step(f"Download {reference}", argv, log, os.environ | plan.workers[0].env)
        snapshot = Path(re.findall(r"(?m)^/.*/snapshots/\w+$", log.read_text(errors="replace"))[-1])
        commits[reference], cache = snapshot.name, str(snapshot.parents[2])
    for line in hub.moves(before, commits):
        note(line)
    records.save_commits(plan, commits)
    return hub.pinned(plan, commits, cache)


def _parses_as_shipped(plan: Plan) -> bool:
    """Whether a model has the checkpoint, the template and the parsers of a shipped profile."""
    flags = (*PARSERS, "chat-template")
    return (
        any(
            profile.model == plan.model.source
            and all(one.flag(name) == profile.args.get(name) for one in plan.workers for name in flags)
            for profile in shipped_profiles()
        )
        and plan.profile != NO_PROFILE
    )


def _test_model(plan: Plan, here: Connections) -> None:
    with endpoint_of(plan, here) as target:
        settings = smoke_test(target).settings
    if capacity := measured(plan, settings.context, settings.slots):
        capacity.save(plan)
    reports = reports_on(here, plan, lambda worker: (_reports(plan, worker), _tuners_report(plan, worker)))
    if (kernels := prove_live(plan, reports)) != "stock":
        note(f"Kernels: {kernels}")


@contextmanager
def started(plan: Plan) -> Iterator[dict[str, Child]]:
    """Starts the plan's services, and keeps them running until the block ends."""
    _prepare(plan)
    recipes = recipes_of(plan)
    runtimes = {one.name: local_runtime(recipes[plan.runtime_of(one)]) for one in plan.services}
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
        stack = {}
        for service in plan.services:
            runtime = runtimes[service.name]
            stack[service.name] = children.start(
                launch.command(service, runtime, archive),
                logs / f"{service.name}.log",
                jobs
                | launch.local_environment(service, runtime)
                | {"SGLRIG_KERNELS_REPORTS": str(_reports(plan, service))}
                | ({"RUNTIME_DIRECTORY": str(router_folder(plan))} if service.role == "router" else {}),
                runtime,
            )
        note(f"Started {', '.join(stack)}. Their logs are in {logs}")
        for service in plan.services:
            _wait_until_ready(service, stack, plan)
            if service.role != "router" and (ports := listeners.of_processes(stack[service.name].session())):
                raise Failed(open_to_the_network(service.name, ports))
        if plan.models:  # the router is ready as soon as it has any one of them
            workers = list(map(as_the_router_lists, plan.workers))
            key = registration.smg_key(router_folder(plan))
            registration.until(lambda: registration.add_missing(plan.router.url, workers, key))
        yield stack


def _tune(plan: Plan, runtimes: dict[str, Path], env: dict[str, str]) -> None:
    """Tunes as a deploy does. The workers start however that ends, and then say what serves."""
    first = {_tuners_report(plan, one): one for one in reversed(plan.workers) if one.tuning}
    for report, worker in reversed(first.items()):
        runtime = runtimes[worker.name]
        shutil.rmtree(report, ignore_errors=True)
        try:
            run_step(
                f"Tune the kernels for {worker.name}",
                [str(runtime / "bin/python"), *tuner_words(worker, hub.pinned_argv(worker), report)],
                log_folder(plan) / f"{worker.name}-tuning.log",
                env | launch.local_environment(worker, runtime),
                TUNE_SECONDS,
                runtime,
            )
        except Failed as error:
            note(f"warning: {error.problems[0].message}: {error.problems[0].help}")


def _tuners_report(plan: Plan, worker: Service) -> Path:
    return log_folder(plan) / "tuned" / tuners_report(plan, worker).name


def log_folder(plan: Plan) -> Path:
    return cache_dir().absolute() / "logs" / f"{plan.host}-{plan.router.port}"


def router_folder(plan: Plan) -> Path:
    return _reports(plan, plan.router)


def _reports(plan: Plan, service: Service) -> Path:
    return log_folder(plan) / f"{service.name}-reports"


def _wait_until_ready(service: Service, stack: dict[str, Child], plan: Plan) -> None:
    child, deadline = stack[service.name], time.monotonic() + START_SECONDS
    start = Startup(len(service.gpus), time.monotonic())
    with step(f"Wait for {service.name}") as progress:
        while not answering([service.ready_url]):
            _stop_if_any_died(stack, plan)
            if time.monotonic() > deadline:
                raise Failed(
                    f"{service.name} is not ready after {progress.elapsed()}", evidence=child.output()
                )
            start.see(child.output(100), compiling=False, now=time.monotonic())
            progress.detail = child.output(1) if service.role == "router" else str(start)
            time.sleep(0.5)


def _watch(stack: dict[str, Child], plan: Plan) -> None:
    try:
        while True:
            _stop_if_any_died(stack, plan)
            time.sleep(0.5)
    except Interrupted:
        return  # the normal way to end


def _stop_if_any_died(stack: dict[str, Child], plan: Plan) -> None:
    for service in plan.services:
        child = stack[service.name]
        if (status := child.process.poll()) is not None:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            causes = causes_in(child.log.read_text(errors="replace"), service)
            raise Failed(f"{service.name} {how}", f"the whole log is {child.log}", child.output(), causes)
