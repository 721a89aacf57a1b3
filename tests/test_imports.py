"""Which package may import which, and the import paths of earlier releases."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from sglrig.plan import make_plan
from tests.support.cli import CHECKOUT


def imports(folder):
    """Pairs of a file and a module of this project that it imports."""
    for path in (CHECKOUT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (prefix + alias.name for alias in node.names):
                    if name.startswith("sglrig"):
                        yield str(path.relative_to(CHECKOUT)), name


@pytest.mark.parametrize("package", ["agent", "agent.router"])
def test_what_goes_into_a_bundle_imports_only_itself(package):
    found = list(imports(f"sglrig/{package.replace('.', '/')}"))
    assert found
    assert [one for one in found if not one[1].startswith((f"sglrig.{package}.", "sglrig_kernels."))] == []


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("verify", "deploy"),
        ("runtime", "plan"),
        ("preflight", "deploy"),
        ("remote", "deploy"),
        ("plan", "remote"),
    ],
)
def test_a_lower_layer_does_not_import_a_higher_one(package, forbidden):
    assert [one for one in imports(f"sglrig/{package}") if one[1].startswith(f"sglrig.{forbidden}.")] == []


@pytest.mark.parametrize(("module", "importer"), [("sglrig_s", "simulated"), ("sglrig.compat", "__init__")])
def test_the_simulations_and_the_old_paths_each_plug_in_at_one_place(module, importer):
    assert {path for path, name in imports("sglrig") if name.startswith(module)} == {f"sglrig/{importer}.py"}


def test_every_public_name_of_an_earlier_release_still_imports():
    rows = map(str.split, Path(__file__).with_name("public-names.txt").read_text().splitlines())
    modules = {importlib.import_module(module): names for module, *names in rows}
    assert [
        (one.__name__, name) for one, names in modules.items() for name in names if not hasattr(one, name)
    ] == []


@pytest.mark.parametrize(
    "line",
    [
        "from sglrig.host import layout",
        "from sglrig.verify.target import open_target",
        "from sglrig.sandbox.machine import Sandbox",
    ],
)
def test_an_old_path_can_be_a_scripts_first_import(line):
    assert subprocess.run([sys.executable, "-c", line]).returncode == 0


def test_the_old_functions_give_their_old_results(host_file):
    from sglrig.deploy.change import change_to
    from sglrig.deploy.rolling import rolling_order
    from sglrig.host.facts import Facts, Unit

    from sglrig.deploy.state import Release

    workers = [{"role": "both"}] * 2
    old, new = (Release.of(make_plan(host_file("demo", workers=workers, env={"A": one}))) for one in "12")
    facts = Facts(units={name: Unit(ActiveState="active", text=text) for name, text in old.units.items()})
    change = change_to(new.units, facts)
    assert change.stop == change.start == ["sglrig-worker-0.service", "sglrig-worker-1.service"]
    assert rolling_order(old, new, change.stop) == new.plan.workers
