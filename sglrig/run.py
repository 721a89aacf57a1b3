"""`sglrig run`: a plan's services in the foreground on this machine, without systemd."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sglrig.apt import install_packages
from sglrig.console import note, say, step
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.secrets import key_problems
from sglrig.errors import Failed, Refused, refuse_any
from sglrig.host.connection import Connection
from sglrig.host.facts import survey
from sglrig.host.preflight import run_problems
from sglrig.host.probe import answering
from sglrig.paths import cache_dir
from sglrig.plan import Plan, Service
from sglrig.plan.model import LOCAL, LOOPBACK
from sglrig.processes import Child, Children, Interrupted
from sglrig.runtime import launch, onhost
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import recipes_for
from sglrig.verify.gate import START_SECONDS, pass_gate
from sglrig.verify.target import plans_target

# The shell's own SGLang settings would make `run` differ from the plan, and from a deploy.
_NOT_INHERITED = ("SGLANG_", "SGL_", "PYTHON", "VIRTUAL_ENV")


def run(plan: Plan, once: bool) -> None:
    if len(plan.machines) > 1:
        raise Refused(f"{plan.file} has workers on other machines", "`run` starts only this one's: deploy it")
    here = Fleet(plan.model_copy(update={"ssh": LOCAL}), as_root=False)
    with started(plan) as stack, plans_target(plan, here) as target:
        try:
            pass_gate(target)
        except Failed:
            _stop_if_any_died(stack)
            raise
        if plan.kernels != "stock":
            reports = reports_on(here, plan, lambda worker: _reports(plan, worker))
            note(f"Kernels: {prove_live(plan, reports)}")
        if not once:
            say(f"Serving {plan.model.name} at {plan.url}/v1. Ctrl-C stops it.")
            _watch(stack)
        note("Stopping")


@contextmanager
def started(plan: Plan) -> Iterator[dict[str, Child]]:
    """The plan's services, ready, until the block ends."""
    facts = survey(Connection(), plan, reader=None)
    refuse_any([*run_problems(plan, facts), *key_problems(plan, None)])
    install_packages(facts.missing_packages)
    recipes = recipes_for(plan.sglang, plan.card.device)
    runtimes = {one.name: local_runtime(recipes[plan.runtime_of(one)]) for one in plan.services}
    logs = _logs(plan)
    for service in plan.services:
        shutil.rmtree(_reports(plan, service), ignore_errors=True)
        _reports(plan, service).mkdir(parents=True)
    bundle = onhost.pack(logs)
    with Children() as children:
        stack = {}
        for service in plan.services:
            runtime = runtimes[service.name]
            stack[service.name] = children.start(
                launch.command(service, runtime, bundle),
                logs / f"{service.name}.log",
                _environment(service, runtime) | {"SGLRIG_KERNELS_REPORTS": str(_reports(plan, service))},
                runtime,
            )
        note(f"Started {', '.join(stack)}. Their logs are in {logs}")
        for service in plan.services:
            _wait_until_ready(service, stack)
        yield stack


def _logs(plan: Plan) -> Path:
    return cache_dir().absolute() / "logs" / f"{plan.host}-{plan.router.port}"


def _reports(plan: Plan, service: Service) -> Path:
    return _logs(plan) / f"{service.name}-reports"


def _environment(service: Service, runtime: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    direct = ",".join(filter(None, [LOOPBACK, inherited.get("no_proxy") or inherited.get("NO_PROXY")]))
    inherited |= {"no_proxy": direct, "NO_PROXY": direct}
    return inherited | launch.environment(service, runtime, os.environ["PATH"])


def _wait_until_ready(service: Service, stack: dict[str, Child]) -> None:
    child, deadline = stack[service.name], time.monotonic() + START_SECONDS
    with step(f"Wait for {service.name}") as progress:
        while not answering([service.ready_url]):
            _stop_if_any_died(stack)
            if time.monotonic() > deadline:
                raise Failed(
                    f"{service.name} is not ready after {progress.elapsed()}", evidence=child.output()
                )
            progress.detail = child.output(1)
            time.sleep(0.5)


def _watch(stack: dict[str, Child]) -> None:
    try:
        while True:
            _stop_if_any_died(stack)
            time.sleep(0.5)
    except Interrupted:
        return  # the normal way to end


def _stop_if_any_died(stack: dict[str, Child]) -> None:
    for name, child in stack.items():
        if (status := child.process.poll()) is not None:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            raise Failed(f"{name} {how}", f"the whole log is {child.log}", child.output())
