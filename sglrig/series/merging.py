"""Merges one patch onto another SGLang: by git's three-way merge, then by its variants in other series."""

import ast
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sglrig.series.repository import Repository

CLEAN, MERGED, CONFLICT, UNNEEDED = "clean", "merged", "conflict", "no longer needed"
_CONFLICT = re.compile(r"^<{7} .*?\n(.*?)^\|{7} .*?\n(.*?)^={7}\n(.*?)^>{7} .*?\n", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class MergeResult:
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.detail}".strip()


def pick(repository: Repository, commit: str) -> MergeResult:
    """Commits the patch if git can merge it. After a conflict the files stay unmerged."""
    applies = repository.succeeds("apply", "--check", stdin=repository.git("show", "--binary", commit))
    if repository.succeeds("cherry-pick", commit):
        return MergeResult(CLEAN if applies else MERGED)
    if files := repository.unmerged():
        return _conflict_in(files)
    repository.git("reset", "--quiet", "--hard")
    return MergeResult(UNNEEDED)  # the pick was empty: upstream has made the same change


def pick_any(repository: Repository, variants: dict[str, str]) -> MergeResult:
    """Commits the patch, unless it conflicts. `variants` are its commits by series, the nearest first."""
    origin, commit = next(iter(variants.items()))
    verdict = pick(repository, commit)
    if verdict.name != CONFLICT:
        return verdict
    merged = {name: _merged_file(repository, name, variants) for name in repository.unmerged()}
    if left := [name for name, found in merged.items() if found is None]:
        repository.git("reset", "--quiet", "--hard")
        return _conflict_in(left)
    lenders = set()
    for name, found in merged.items():
        assert found is not None
        lenders.add(found[0])
        (repository.folder / name).write_text(found[1], "utf-8")
    repository.git("add", "--update")
    if not repository.succeeds("commit", "--quiet", "--cleanup=verbatim", f"--reuse-message={commit}"):
        repository.git("reset", "--quiet", "--hard")
        return MergeResult(UNNEEDED)
    others = sorted(lenders - {origin})
    return MergeResult(MERGED, f"with hunks from {' and '.join(others)}" if others else "")


def _conflict_in(files: Sequence[str]) -> MergeResult:
    return MergeResult(CONFLICT, f"in {', '.join(Path(name).name for name in files)}")


def _merged_file(repository: Repository, name: str, variants: dict[str, str]) -> tuple[str, str] | None:
    """Returns the series whose hunks fit the file, and the merged text. A clean merge comes first."""
    texts = {}
    for series, commit in variants.items():
        shown = [repository.run("show", f"{revision}:{name}") for revision in ("HEAD", f"{commit}^", commit)]
        if not any(one.returncode for one in shown) and shown[1].stdout != shown[2].stdout:
            texts[series] = _merged(*(one.stdout for one in shown))
    candidates = [
        *texts.items(),
        *((series, _CONFLICT.sub(_side_by_side, text)) for series, text in texts.items()),
    ]
    return next(((series, text) for series, text in candidates if _is_python(text)), None)


def merged_bytes(current: bytes | None, base: bytes | None, other: bytes | None) -> bytes | None:
    """Returns git's three-way merge of a file, or None if it conflicts."""
    if current is None or base is None or other is None:
        return None
    text = _merged(*(one.decode(errors="surrogateescape") for one in (current, base, other)))
    return None if _CONFLICT.search(text) else text.encode(errors="surrogateescape")


def _merged(current: str, base: str, other: str) -> str:
    """Returns git's three-way merge, with each conflict between markers."""
    with tempfile.TemporaryDirectory() as scratch:
        texts = {"current": current, "base": base, "other": other}
        for name, text in texts.items():
            Path(scratch, name).write_text(text, "utf-8", "surrogateescape")
        return Repository(Path(scratch)).run("merge-file", "--stdout", "--diff3", *texts).stdout


def _side_by_side(conflict: re.Match[str]) -> str:
    """Keeps both sides if the patch only adds lines next to upstream's change. git calls that a conflict."""
    upstream, base, patched = conflict.groups()
    if patched.startswith(base):
        return upstream + patched.removeprefix(base)
    if patched.endswith(f"\n{base}"):
        return patched.removesuffix(base) + upstream
    return conflict[0]


def _is_python(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return not _CONFLICT.search(text)
