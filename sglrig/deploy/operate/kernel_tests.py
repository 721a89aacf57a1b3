"""Runs the kernels' own tests, and the tiny V4's, on a host's card, in the runtime that serves there."""

import base64
import io
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from sglrig.agent import layout
from sglrig.base import simulated
from sglrig.base.paths import ASSETS
from sglrig.deploy.commands import run_on_free_cards
from sglrig.deploy.jobs import JobOutcome, job_on
from sglrig.host.remote.connections import Connections
from sglrig.plan.model import HOOKED_SM, Plan
from sglrig.runtime.build import install_kernels
from sglrig.runtime.packages import unpacked

KERNELS, TINY_V4 = "kernels", "tiny V4"
SECONDS = 1800  # for each. On a card, SGLang starts three times, and first compiles its own kernels
_FOLDER = layout.TOOLS / "kernel-tests"


def run_kernel_tests(connections: Connections, plan: Plan) -> dict[str, JobOutcome]:
    """Returns each test's outcome, by its name. The workers on that machine stop meanwhile."""
    model = next((one for one in plan.models if one.kernels != "stock"), plan.models[0])
    worker = model.workers[0]
    connection = connections[worker.machine]
    unpack = 'rm -rf "$1" && mkdir "$1" && base64 -d | tar -xzC "$1" --no-same-owner && chmod -R a+rX "$1"'
    connection.output(
        ["sh", "-c", unpack, "-", str(_FOLDER)], _archive(with_kernels=model.kernels == "stock")
    )
    jobs = {
        name: replace(
            job_on(worker, "test", words, SECONDS, PYTHONPATH=f"{_FOLDER}/packages"), title=f"test {name}"
        )
        for name, words in _commands(plan).items()
    }
    for_each = {one.unit: list(jobs.values()) for one in plan.on(worker.machine).workers}
    return dict(zip(jobs, run_on_free_cards(connections, plan, for_each), strict=True))


def _commands(plan: Plan) -> dict[str, list[str]]:
    # Without a card, a few run in Triton's interpreter.
    chosen = ["-m", "not no_gpu"] if plan.card.sm else ["-m", "sanitized", "-k", "triton"]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen, f"{_FOLDER}/kernels"]
    return {KERNELS: pytest} | ({TINY_V4: ["-m", "sglrig_tiny_v4"]} if plan.card.sm in HOOKED_SM else {})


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
