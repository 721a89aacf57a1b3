"""Compares the functions that the kernels hook, and the calls to them, between two SGLangs."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sglrig.base.paths import ASSETS

_HOOKED = ("attention", "indexer", "torch indexer", "heads")


@dataclass(frozen=True)
class Site:
    place: str
    signature: str
    calls: frozenset[str]


def changed_hooks(old_tree: Path, new_tree: Path) -> list[str]:
    """Returns lines on each hook whose function has gone, has moved, or is declared or called differently."""
    old, new = _sites(old_tree), _sites(new_tree)
    lines = []
    for role, before in old.items():
        if role not in new:
            lines.append(f"{role}: {before.place} is gone, so its hook will not load")
        elif differences := list(_differences(before, new[role])):
            lines += [f"{role}: {new[role].place}", *(f"  {line}" for line in differences)]
    return lines


def _differences(before: Site, after: Site) -> Iterator[str]:
    if before.place != after.place:
        yield f"has moved from {before.place}"
    if before.signature != after.signature:
        yield f"- def ({before.signature})"
        yield f"+ def ({after.signature})"
    yield from (f"- {call}" for call in sorted(before.calls - after.calls))
    yield from (f"+ {call}" for call in sorted(after.calls - before.calls))


def _places() -> dict[str, tuple[str, ...]]:
    """Reads the kernels' own table as text, since importing it needs torch."""
    module = ast.parse((ASSETS / "kernels/sglrig_kernels/stock.py").read_bytes())
    tables = [
        one for one in module.body if isinstance(one, ast.Assign) and ast.unparse(one.targets[0]) == "PLACES"
    ]
    return {role: ast.literal_eval(tables[0].value)[role] for role in _HOOKED}


def _sites(tree: Path) -> dict[str, Site]:
    sources = {
        path: path.read_bytes()
        for path in (tree / "sglang").rglob("*.py")
        if "test" not in path.relative_to(tree).parts
    }
    sites = {}
    for role, places in _places().items():
        for place in reversed(places):  # the first that exists is the one that is hooked
            module, _, name = place.partition(":")
            name = name.rpartition(".")[2]
            nodes = ast.walk(ast.parse(sources.get(tree / f"{module.replace('.', '/')}.py", b"")))
            if found := next(
                (one for one in nodes if isinstance(one, ast.FunctionDef) and one.name == name), None
            ):
                users = {path: source for path, source in sources.items() if name.encode() in source}
                calls = (
                    f"{path.name}: {call}" for path, source in users.items() for call in _calls(source, name)
                )
                sites[role] = Site(place, _signature(found), frozenset(calls))
    return sites


def _signature(function: ast.FunctionDef) -> str:
    """Returns its parameters without their types, and then the keys that it reads from its **kwargs."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    rest = function.args.kwarg
    keys = re.findall(rf"\b{rest.arg}(?:\[|\.\w+\()'(\w+)'", ast.unparse(function)) if rest else []
    return ", ".join([ast.unparse(function.args), *sorted(set(keys))])


def _calls(source: bytes, name: str) -> Iterator[str]:
    """Yields each call, also under a name that an import or an assignment gave the function."""
    nodes, names = list(ast.walk(ast.parse(source))), {name}
    for node in nodes:
        if isinstance(node, ast.alias) and node.name == name and node.asname:
            names.add(node.asname)
        elif isinstance(node, ast.Assign) and ast.unparse(node.value) == name:
            names.add(ast.unparse(node.targets[0]))
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in names:
            yield ast.unparse(node)
