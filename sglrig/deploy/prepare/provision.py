"""Brings a host what a release needs, beside whatever serves there now."""

import base64
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from uv import find_uv_bin

from sglrig.agent import layout
from sglrig.agent.messages import Step
from sglrig.agent.probe.facts import Facts
from sglrig.base.console import step
from sglrig.base.errors import Failed, tail
from sglrig.deploy.prepare.ansible import TaskFailed, play
from sglrig.deploy.prepare.downloads import download, link
from sglrig.host.preflight import weights
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.host.remote.journal import journal_tail
from sglrig.plan.model import MAIN, Machine
from sglrig.plan.units import monitoring
from sglrig.runtime.archives import agent_archive, router_archive
from sglrig.runtime.recipe import Recipe, build_command
from sglrig.series.prepare import recipes_of

DAEMONS = {"prometheus": "prometheus.service", "grafana": "grafana-server.service"}


@dataclass
class Provision(Step):
    """A step that adds something beside the running release, and so needs no rollback."""

    verb: str
    names: list[str]
    run: Callable[[], None]

    def __str__(self) -> str:
        return f"{self.verb}: {' '.join(self.names)}"


def provisioning(connections: Connections, machine: Machine, facts: Facts, trials: list[Step]) -> list[Step]:
    """Returns the steps that bring a machine all that it lacks. The trials come before the weights."""
    connection, name = connections[machine.name], machine.name
    users = {layout.USER: facts.system.has_user, layout.ROUTER_USER: facts.system.has_router_user}
    system = facts.missing_packages + [f"(the user {user})" for user, exists in users.items() if not exists]
    files = {path: content for path, content in release_files(machine).items() if path not in facts.existing}
    todo = [
        Provision(name, "install", system, partial(prepare_host, connection, facts)),
        Provision(name, "copy", [Path(path).name for path in files], partial(copy_files, connection, files)),
        Provision(
            name, "build", unbuilt(machine, facts), partial(build_runtimes, connection, machine, facts)
        ),
    ]
    of_the_weights = [
        *(
            Provision(name, "read in place", [one.elsewhere], partial(link, connection, machine, model, one))
            for model, one in weights.to_link(facts).items()
        ),
        *(
            Provision(name, "download", [one], partial(download, connection, machine, one))
            for one in weights.absent(facts)
        ),
    ]
    return [*(one for one in todo if one.names), *trials, *of_the_weights]


def completion_mark(runtime: str) -> str:
    return str(layout.RUNTIMES / runtime / layout.COMPLETE)


def unbuilt(machine: Machine, facts: Facts) -> list[str]:
    """Returns the runtimes that the host lacks. The facts must say which of the completion marks exist."""
    return [runtime for runtime in machine.runtimes if completion_mark(runtime) not in facts.existing]


def prepare_host(connection: Connection, facts: Facts) -> None:
    """Installs the packages and adds the users. A package would take over a unit of the same name."""
    daemons = {package: unit for package, unit in DAEMONS.items() if package in facts.missing_packages}
    unpacked = [package for package, unit in daemons.items() if facts.units[unit].load != "not-found"]
    variables = {
        "host_user": layout.USER,
        "host_router_user": layout.ROUTER_USER,
        "host_home": layout.HOME,
        "host_packages": [package for package in facts.missing_packages if package not in unpacked],
        "host_daemons": [unit for package, unit in daemons.items() if package not in unpacked],
        "host_unpacked": unpacked,
        "host_unpacked_folder": layout.UNPACKED,
    }
    play(connection, "prepare", "Prepare the host", variables)


def release_files(machine: Machine) -> dict[str, bytes]:
    """Returns the content of each small file that a release needs, by its path on the host."""
    texts = monitoring.host_files(machine.plan) if machine.name == MAIN else {}
    packed = {str(layout.FILES / one.name): one.packed() for one in (agent_archive(), router_archive())}
    return packed | {path: text.encode() for path, text in texts.items()}


def copy_files(connection: Connection, missing: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copies = {path: Path(scratch, str(number)) for number, path in enumerate(missing)}
        for path, copy in copies.items():
            copy.write_bytes(missing[path])
        folders = {one for path in copies for one in Path(path).parents if one.is_relative_to(layout.ROOT)}
        play(
            connection, "files", "Copy the agent", {"files_folders": sorted(folders), "files_copies": copies}
        )


def build_runtimes(connection: Connection, machine: Machine, facts: Facts) -> None:
    recipes = recipes_of(machine.plan)
    for recipe in (recipes[name] for name in unbuilt(machine, facts)):
        if recipe.base:
            _patch(connection, recipe, recipe.base)
        else:
            _build(connection, recipe)


def _patch(connection: Connection, recipe: Recipe, base: Recipe) -> None:
    """Builds a runtime on its base. That needs no network, and takes less time than Ansible's start."""
    script = (
        'recipe=$(mktemp) && trap \'rm "$recipe"\' EXIT && base64 -d > "$recipe" && "$1" -I "$recipe" "" "$2"'
    )
    paths = map(str, [layout.RUNTIMES / base.id / "bin/python", layout.RUNTIMES / recipe.id])
    with tempfile.TemporaryDirectory() as scratch, step(f"Build {recipe.title}"):
        packed = base64.b64encode(recipe.pack(Path(scratch, "recipe")).read_bytes()).decode()
        connection.output(["sh", "-c", script, "-", *paths], packed, 1800, "patching SGLang")


def _build(connection: Connection, recipe: Recipe) -> None:
    """Builds a runtime in a unit of its own, so its journal is the progress, and stopping it stops all."""
    unit = f"sglrig-build-{uuid.uuid4().hex[:8]}.service"
    with tempfile.TemporaryDirectory() as scratch:
        variables = {
            "runtime_folders": [layout.ROOT, layout.TOOLS, layout.RUNTIMES],
            "runtime_files": {
                str(layout.UV): _uv_for_the_host(Path(scratch)),
                str(layout.RECIPE): recipe.pack(Path(scratch, "recipe")),
            },
            "runtime_unit": unit,
            "runtime_pythons": layout.PYTHONS,
            "runtime_command": build_command(layout.UV, layout.RECIPE, layout.RUNTIMES / recipe.id),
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
    """Fetches uv for the host, since this machine's may be built for another platform."""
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
