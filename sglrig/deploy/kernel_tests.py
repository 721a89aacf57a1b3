"""Runs the kernels' own tests, and the tiny V4's, on a host's card, in the runtime that serves there."""

import base64
import io
import tarfile
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.messages import Job, Step
from sglrig.base import simulated
from sglrig.base.errors import Failed, tail
from sglrig.base.paths import ASSETS
from sglrig.deploy.free_cards import run_on_free_cards
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.jobs import JobOutcome, job_on, run_job
from sglrig.deploy.prepare.provision import Provision
from sglrig.deploy.transaction import observe
from sglrig.host.remote.connections import Connections
from sglrig.plan.model import HOOKED_SM, Plan, Worker
from sglrig.runtime.build import install_kernels
from sglrig.runtime.packages import unpacked

KERNELS, TINY_V4 = "kernels", "tiny V4"
SECONDS = 3600  # for each. On a card, SGLang starts up to three times, and first compiles its own kernels
_FOLDER = layout.TOOLS / "kernel-tests"
_ON_THE_AMPERE_ROUTE = ["-m", "sglrig_tiny_v4", "--ampere"]


def run_kernel_tests(connections: Connections, plan: Plan, ampere: bool = False) -> dict[str, JobOutcome]:
    """Returns each test's outcome, by its name. The workers on that machine stop meanwhile."""
    model = next((one for one in plan.models if one.kernels != "stock"), plan.models[0])
    worker = model.workers[0]
    # Without a card, a few run in Triton's interpreter.
    chosen = ["-m", "not no_gpu"] if plan.card.sm else ["-m", "sanitized", "-k", "triton"]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen, f"{_FOLDER}/kernels"]
    commands = {KERNELS: pytest}
    if ampere or plan.takes_ampere_route(worker) or plan.card.sm in HOOKED_SM:
        commands[TINY_V4] = _ON_THE_AMPERE_ROUTE if ampere else ["-m", "sglrig_tiny_v4"]
    jobs = _jobs(connections, plan, worker, commands)
    for_each = {one.unit: jobs for one in plan.on(worker.machine).workers}
    return dict(zip(commands, run_on_free_cards(connections, plan, for_each), strict=True))


def ampere_trial(connections: Connections, plan: Plan, machine: str) -> list[Step]:
    """Returns the step that tries the Ampere route on a machine, unless this runtime has passed there."""
    worker = next(filter(plan.takes_ampere_route, plan.on(machine).workers), None)
    if worker is None or not connections[machine].run(["test", "-e", _passed(plan, worker)]).returncode:
        return []
    names = ["a tiny V4 on the Ampere route, with any workers there stopped"]
    return [Provision(machine, "test", names, partial(_try_the_route, connections, plan, worker))]


def _passed(plan: Plan, worker: Worker) -> str:
    return str(layout.RUNTIMES / worker.runtime / f".ampere-route-passed-on-sm{plan.card.sm}")


def _try_the_route(connections: Connections, plan: Plan, worker: Worker) -> None:
    (job,) = _jobs(connections, plan, worker, {TINY_V4: _ON_THE_AMPERE_ROUTE})
    now, connection = observe(RemoteHost(connections, None, needs_all=False)), connections[worker.machine]
    live = now.state.release.plan_for(connections.host) if now.state.release and now.runs else None
    if live and (holders := [one.unit for one in live.workers if one.machine == worker.machine]):
        (outcome,) = run_on_free_cards(connections, live, {unit: [job] for unit in holders})
    else:
        outcome = run_job(connection, job, "Test the tiny V4", warns=False)
    if not outcome.succeeded:
        raise Failed(
            f"DeepSeek-V4 failed its test on the Ampere route, on {connection.target}",
            "no weights were downloaded, and the release is unchanged. If another program holds the card, "
            f"stop it. The whole log is there, under `journalctl -u {outcome.unit}`",
            tail(outcome.journal, 12),
        )
    connection.output(["touch", _passed(plan, worker)])


def _jobs(connections: Connections, plan: Plan, worker: Worker, commands: dict[str, list[str]]) -> list[Job]:
    """Copies the tests to the worker's machine, and returns a job for each command."""
    unpack = 'rm -rf "$1" && mkdir "$1" && base64 -d | tar -xzC "$1" --no-same-owner && chmod -R a+rX "$1"'
    archive = _archive(with_kernels=all(one.kernels == "stock" for one in plan.models))
    connections[worker.machine].output(["sh", "-c", unpack, "-", str(_FOLDER)], archive)
    return [
        replace(
            job_on(worker, "test", words, SECONDS, PYTHONPATH=f"{_FOLDER}/packages"), title=f"test {name}"
        )
        for name, words in commands.items()
    ]


def _archive(with_kernels: bool) -> str:
    """Packs the tests, pytest and the tiny V4. Where the runtime has the kernels, those are tested."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive, tempfile.TemporaryDirectory() as site:
        if with_kernels:
            install_kernels(ASSETS / "kernels", Path(site))
            archive.add(site, "packages")
        for name in ("tests", "pyproject.toml"):
            archive.add(ASSETS / "kernels" / name, f"kernels/{name}")
        archive.add(unpacked(["pytest", "iniconfig", "pluggy"]), "packages")
        for package in simulated.TINY_V4_PACKAGES:
            archive.add(package, f"packages/{package.name}")
    return base64.b64encode(packed.getvalue()).decode()
