"""`patch apply`, `check` and `revert`."""

import fcntl
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sglrig.base import hints
from sglrig.base.console import say
from sglrig.base.errors import Refused
from sglrig.runtime.patching.series import Series, find_series, load_series, versions
from sglrig.runtime.patching.tree import Tree, TreeState, find_tree


def apply(folder: Path, named: str | None) -> None:
    with _alone_with(folder) as tree:
        _report(tree, "patched" if tree.apply(_series(tree, named)) else "already patched")


def check(folder: Path, named: str | None) -> bool:
    with _alone_with(folder) as tree:
        state = tree.state(_series(tree, named))
    _report(tree, state)
    return state is TreeState.PATCHED


def revert(folder: Path) -> None:
    with _alone_with(folder) as tree:
        _report(tree, "reverted" if tree.revert() else "already pristine")


@contextmanager
def _alone_with(folder: Path) -> Iterator[Tree]:
    tree = find_tree(folder)
    descriptor = os.open(tree.root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield tree
    finally:
        os.close(descriptor)


def _series(tree: Tree, named: str | None) -> Series:
    if named and named not in versions() and Path(named, "series").is_file():
        folder = Path(named).resolve()
        return load_series(folder.name, folder.parent)
    if named:
        return find_series(named) or load_series(named)
    for known in (tree.applied_series, tree.version):
        if known and (series := find_series(known)):
            return series

    fitting = [version for version in versions() if tree.takes(load_series(version))]
    command = f"{hints.program()} patch apply {shlex.quote(str(tree.root))} --series"
    ways = [f"the series for {version} would apply: {command} {version}" for version in fitting]
    if release := re.match(r"\d+(\.\d+)+(\.post\d+)?", tree.version):
        ways.append(f"to make a series for that release: {hints.upgrade_command(release[0])}")
    raise Refused(
        f"there is no patch series for {_name(tree)}",
        "\n".join(ways if fitting else [f"none of {', '.join(versions())} applies to this tree", *ways]),
    )


def _name(tree: Tree) -> str:
    return f"SGLang {tree.version or '(no version)'} in {tree.root}"


def _report(tree: Tree, what: str) -> None:
    say(f"{_name(tree)}: {what}")
