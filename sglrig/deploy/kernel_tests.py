"""Runs the kernels' own tests on a host's card, in the runtime that serves there."""

import base64
import io
import tarfile
from dataclasses import replace

from sglrig.agent import layout
from sglrig.deploy.commands import run_on_free_cards
from sglrig.deploy.jobs import job_on
from sglrig.paths import ASSETS
from sglrig.plan import Plan
from sglrig.remote.fleet import Fleet
from sglrig.upgrade.packages import unpacked

SECONDS = 900
_FOLDER = layout.TOOLS / "kernel-tests"


def run_kernel_tests(fleet: Fleet, plan: Plan) -> tuple[bool, str]:
    """Returns whether they passed, and their output. The workers on that machine stop meanwhile."""
    with_kernels = [part for part in plan.by_model() if part.kernels != "stock"]
    worker = (with_kernels or [plan])[0].workers[0]
    connection = fleet[worker.machine]
    unpack = 'rm -rf "$1" && mkdir "$1" && base64 -d | tar -xzC "$1" --no-same-owner && chmod -R a+rX "$1"'
    connection.output(["sh", "-c", unpack, "-", str(_FOLDER)], _archive())
    # Without a card, a few run in Triton's interpreter.
    chosen = ["-m", "not no_gpu"] if plan.card.sm else ["-m", "sanitized", "-k", "triton"]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen, f"{_FOLDER}/kernels"]
    job = job_on(plan, worker, "test", pytest, SECONDS, PYTHONPATH=f"{_FOLDER}/pytest")
    jobs = {one.unit: replace(job, title="test the kernels") for one in plan.on(worker.machine).workers}
    (outcome,) = run_on_free_cards(fleet, plan, jobs)
    return outcome.succeeded, outcome.journal


def _archive() -> str:
    """Packs the tests and pytest. The kernels are left out, so that the tests import the runtime's."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ("tests", "pyproject.toml"):
            archive.add(ASSETS / "kernels" / name, f"kernels/{name}")
        archive.add(unpacked(["pytest", "iniconfig", "pluggy"]), "pytest")
    return base64.b64encode(packed.getvalue()).decode()
