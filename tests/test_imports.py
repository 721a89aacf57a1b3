"""The rules of the layout that the contract in pyproject.toml cannot state."""

import ast
import re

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
def test_what_goes_into_an_archive_imports_only_itself(package):
    found = list(imports(f"sglrig/{package.replace('.', '/')}"))
    assert found
    assert [
        one
        for one in found
        if not one[1].startswith((f"sglrig.{package}.", "sglrig.agent.stored.", "sglrig_kernels."))
    ] == []


def test_the_simulations_plug_in_at_one_place():
    assert {path for path, name in imports("sglrig") if name.startswith("sglrig_s")} == {
        "sglrig/host/remote/sandbox.py"
    }


def test_a_class_name_means_one_thing():
    source = "".join(path.read_text() for path in (CHECKOUT / "sglrig").rglob("*.py"))
    names = re.findall(r"(?m)^class ([A-Z]\w*)", source)
    assert len(names) > 100
    assert [name for name in set(names) if names.count(name) > 1] == []
