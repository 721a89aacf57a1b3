"""Runs the kernels' own tests on a host's card, in the runtime that serves there."""

import base64
import io
import tarfile

from sglrig.deploy.fleet import Fleet
from sglrig.deploy.jobs import job_on
from sglrig.deploy.rollout import between_stop_and_start
from sglrig.host import layout
from sglrig.paths import ASSETS
from sglrig.plan import Plan
from sglrig.upgrade.packages import unpacked

SECONDS = 900
_FOLDER = layout.TOOLS / "kernel-tests"


def run_kernel_tests(fleet: Fleet, plan: Plan) -> tuple[bool, str]:
    """Whether they passed, and their output. The first worker's machine stops its workers for that time."""
    worker = plan.workers[0]
    connection = fleet[worker.machine]
    unpack = 'rm -rf "$1" && mkdir "$1" && base64 -d | tar -xzC "$1" --no-same-owner && chmod -R a+rX "$1"'
    connection.output(["sh", "-c", unpack, "-", str(_FOLDER)], _archive())
    # Without a card, a few run in Triton's interpreter.
    chosen = ["-m", "not no_gpu"] if plan.card.sm else ["-m", "sanitized", "-k", "triton"]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen, f"{_FOLDER}/kernels"]
    job = job_on(plan, worker, "test", pytest, SECONDS, PYTHONPATH=f"{_FOLDER}/pytest")
    between_stop_and_start(
        fleet, plan, worker.machine, job, "Stop the workers, test the kernels, and start them again"
    )
    return job.outcome(connection, lines=80)


def _archive() -> str:
    """The kernels themselves are left out, so that the tests import those of the runtime."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ("tests", "pyproject.toml"):
            archive.add(ASSETS / "kernels" / name, f"kernels/{name}")
        archive.add(unpacked(["pytest", "iniconfig", "pluggy"]), "pytest")
    return base64.b64encode(packed.getvalue()).decode()
