"""Which package may import which."""

import ast

import pytest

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


def test_the_simulations_plug_in_at_one_place():
    assert {path for path, name in imports("sglrig") if name.startswith("sglrig_s")} == {
        "sglrig/simulated.py"
    }
