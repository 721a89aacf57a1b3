"""Runs the kernels' own tests on a host's card, in the runtime that serves there."""

import base64
import io
import tarfile

from sglrig.deploy.jobs import Job, job_on
from sglrig.deploy.rollout import between_stop_and_start
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.paths import ASSETS
from sglrig.plan import Plan
from sglrig.upgrade.packages import unpacked

SECONDS = 900
_FOLDER = layout.TOOLS / "kernel-tests"


def run_kernel_tests(connection: Connection, plan: Plan) -> Job:
    """The services are stopped for that time. Without a card, a few run in Triton's interpreter."""
    unpack = 'rm -rf "$1" && mkdir "$1" && base64 -d | tar -xzC "$1" --no-same-owner && chmod -R a+rX "$1"'
    connection.output(["sh", "-c", unpack, "-", str(_FOLDER)], _archive())
    chosen = ["-m", "not no_gpu"] if plan.card.sm else ["-m", "sanitized", "-k", "triton"]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen, f"{_FOLDER}/kernels"]
    job = job_on(plan, plan.workers[0], "test", pytest, SECONDS, PYTHONPATH=f"{_FOLDER}/pytest")
    between_stop_and_start(connection, plan, job, "Stop the services, test the kernels, and start them again")
    return job


def _archive() -> str:
    """The kernels themselves are left out, so that the tests import those of the runtime."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ("tests", "pyproject.toml"):
            archive.add(ASSETS / "kernels" / name, f"kernels/{name}")
        archive.add(unpacked(["pytest", "iniconfig", "pluggy"]), "pytest")
    return base64.b64encode(packed.getvalue()).decode()
