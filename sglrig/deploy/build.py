"""Brings a host what a release needs, beside whatever serves there now."""

import subprocess
import sys
import tempfile
import uuid
from importlib.metadata import version
from pathlib import Path

from uv import find_uv_bin

from sglrig import monitoring
from sglrig.deploy.ansible import TaskFailed, play
from sglrig.deploy.journal import journal_tail
from sglrig.errors import Failed, tail
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import Facts
from sglrig.plan import Plan
from sglrig.plan.model import MAIN
from sglrig.runtime import onhost
from sglrig.runtime.build import COMPLETE
from sglrig.runtime.recipe import Recipe, build_command, recipes_for

_DAEMONS = {"prometheus": "prometheus.service", "grafana": "grafana-server.service"}


def completion_mark(runtime: str) -> str:
    return str(layout.RUNTIMES / runtime / COMPLETE)


def unbuilt(plan: Plan, facts: Facts) -> list[str]:
    """The facts must say which of the completion marks exist."""
    return [runtime for runtime in plan.runtimes if completion_mark(runtime) not in facts.existing]


def prepare_host(connection: Connection, facts: Facts) -> None:
    if facts.missing_packages or not facts.system.has_user:
        variables = {
            "host_user": layout.USER,
            "host_home": layout.HOME,
            "host_packages": facts.missing_packages,
            "host_daemons": [unit for package, unit in _DAEMONS.items() if package in facts.missing_packages],
        }
        play(connection, "prepare", "Prepare the host", variables)


def release_files(plan: Plan, machine: str) -> dict[str, str | None]:
    """The text of each small file, by its path on the host. None stands for the helpers' bundle."""
    return {str(layout.FILES / plan.onhost): None, **(monitoring.host_files(plan) if machine == MAIN else {})}


def copy_files(connection: Connection, plan: Plan, machine: str, facts: Facts) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copies: dict[str, Path] = {}
        for path, text in release_files(plan, machine).items():
            if path not in facts.existing:
                copies[path] = onhost.pack(Path(scratch)) if text is None else Path(scratch, str(len(copies)))
                if text is not None:
                    copies[path].write_text(text, "utf-8")
        folders = {one for path in copies for one in Path(path).parents if one.is_relative_to(layout.ROOT)}
        if copies:
            play(
                connection,
                "files",
                "Copy the helpers",
                {"files_folders": sorted(folders), "files_copies": copies},
            )


def build_runtimes(connection: Connection, plan: Plan, facts: Facts) -> None:
    for runtime in unbuilt(plan, facts):
        _build(connection, recipes_for(plan.sglang, plan.card.device)[runtime])


def _build(connection: Connection, recipe: Recipe) -> None:
    """The build is a unit of its own, so its journal is the progress, and stopping it stops all of it."""
    unit = f"sglrig-build-{uuid.uuid4().hex[:8]}.service"
    with tempfile.TemporaryDirectory() as scratch:
        variables = {
            "runtime_folders": [layout.ROOT, layout.TOOLS, layout.RUNTIMES],
            "runtime_files": {
                str(layout.UV): _uv_for_the_host(Path(scratch)),
                str(layout.BUNDLE): recipe.pack(Path(scratch, "bundle")),
            },
            "runtime_unit": unit,
            "runtime_pythons": layout.PYTHONS,
            "runtime_command": build_command(layout.UV, layout.BUNDLE, layout.RUNTIMES / recipe.id),
            "runtime_mark": completion_mark(recipe.id),
        }
        try:
            play(
                connection,
                "build",
                f"Build {recipe.title}",
                variables,
                watch=lambda: journal_tail(connection, unit, lines=1),
                cancel=lambda: connection.run(["systemctl", "stop", unit]),
            )
        except TaskFailed as error:
            (problem,) = error.problems
            evidence = journal_tail(connection, unit) or problem.evidence
            raise Failed(problem.message, "no service was touched", evidence) from None


def _uv_for_the_host(folder: Path) -> Path:
    """This machine's uv may be built for another platform."""
    argv = [
        find_uv_bin(),
        "pip",
        "install",
        "--system-certs",
        "--python",
        sys.executable,
        "--target",
        str(folder),
    ]
    argv += ["--python-platform", "x86_64-manylinux_2_34", f"uv=={version('uv')}"]
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode:
        raise Failed("cannot fetch uv for the host", "this machine must reach PyPI", tail(result.stderr))
    return folder / "bin" / "uv"
