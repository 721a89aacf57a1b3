"""Finds the hand edits of an SGLang tree, hunk by hunk."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sglrig.runtime.patching import own
from sglrig.runtime.patching.tree import Tree
from sglrig.series.repository import Repository

# Builds, installers and editors leave these.
_LEFTOVER = re.compile(r".*(/__pycache__/.*|/\..*|\.(pyc|so|orig|rej|bak)|~)|sglang/_version\.py")
_IMPORT = re.compile(r"\s*(import|from) |\s*$")


@dataclass(frozen=True)
class Hunk:
    file: str
    header: str  # of the file's diff
    text: str

    @property
    def line(self) -> int:
        """Returns where it starts in the edited file, with its context."""
        return int(re.findall(r"\+(\d+)", self.text)[0]) if self.text else 0

    @property
    def changed(self) -> set[str]:
        return changed_lines(self.text)

    @property
    def only_imports(self) -> bool:
        return all(_IMPORT.match(line[1:]) for line in self.changed)


def edited_files(tree: Tree, stock: Path) -> own.Changes:
    """Returns each file that differs from the release's, as it was before sglrig patched it."""
    names = {
        path.relative_to(root).as_posix()
        for root in (tree.root, stock)
        for path in (root / "sglang").rglob("*")
        if path.is_file()
    }
    unpatched, files = tree.unpatched(), {}
    for name in sorted(name for name in names if not _LEFTOVER.fullmatch(name)):
        content = unpatched[name] if name in unpatched else own.read_file(tree.root, name)
        is_only_built = content is None and not (name.endswith(".py") and (tree.root / name).parent.exists())
        if content != own.read_file(stock, name) and not is_only_built:
            files[name] = content
    return files


def diff_of(name: str, before: bytes | None, after: bytes | None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        repository = Repository(Path(scratch))
        repository.init()
        for content in (before, after):
            own.write_changes(repository.folder, {name: content})
            repository.commit_all("version")
        return repository.git("diff", "--binary", "HEAD^", "HEAD")


def hunks_of(name: str, diff: str) -> Iterator[Hunk]:
    header, *texts = re.split(r"(?m)^(?=@@ )", diff)
    if header:
        yield from (Hunk(name, header, text) for text in texts or [""])


def joined(hunks: Sequence[Hunk]) -> str:
    """Returns a diff of these hunks, which are of one file."""
    return hunks[0].header + "".join(hunk.text for hunk in hunks)


def with_hunks(name: str, content: bytes | None, hunks: Sequence[Hunk]) -> bytes | None:
    if not hunks:
        return content
    return own.changes_of(name, joined(hunks).encode(errors="surrogateescape"), lambda _: content)[name]


def changed_lines(diff: str) -> set[str]:
    return set(re.findall(r"(?m)^(?!\+\+\+|---)[-+].*\S.*", diff))
