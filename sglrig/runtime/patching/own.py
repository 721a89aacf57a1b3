"""The owner's own patches, as git, a pull request or `diff -u` wrote them."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from sglrig.base.errors import Refused
from sglrig.runtime.patching.series import git_apply

CARRIED_FROM = "Carried-From"  # opens a patch that an upgrade wrote, with the hash of its original
_NOT_INSTALLED = re.compile(r"(\.github|benchmark|docs\w*|examples|scripts|tests?)/|.*\.md$")
_PACKAGE_PARENT = re.compile(r"(|.*/)sglang/.*")

Changes = dict[str, bytes | None]  # by path from the folder that holds sglang/; None for a deleted file


def read_patch(path: Path) -> bytes:
    """Returns the patch without the CRLF or BOM that an editor gave it."""
    return (path.read_text("utf-8-sig", "surrogateescape").removesuffix("\n") + "\n").encode(
        errors="surrogateescape"
    )


def changes_of(title: str, patch: bytes, read: Callable[[str], bytes | None]) -> Changes:
    """Works out what a patch changes, in a scratch folder. `read` gives a file as it is before the patch."""
    if patch.startswith(CARRIED_FROM.encode()) and b"\ndiff " not in patch:
        return {}  # the release has the change already
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        def git(*words: str) -> "subprocess.CompletedProcess[bytes]":
            has_prefix = not re.search(rb"(?m)^(\+\+\+|---) (python/)?sglang/(?!python/)", patch)
            return git_apply(scratch, f"-p{int(has_prefix)}", *words, stdin=patch)

        listings = [git("--numstat", "-z", *reverse) for reverse in ((), ("--reverse",))]
        if listings[0].returncode:
            raise Refused(f"{title} is not a patch", "write one with `git diff`", _said(listings[0]))
        rows = [row for listing in listings for row in listing.stdout.decode().split("\0") if row]
        paths = sorted({row.split("\t", 2)[2] for row in rows})
        parent = _package_parent(title, paths)
        names = [path.removeprefix(parent) for path in paths if path.startswith(f"{parent}sglang/")]
        home = scratch / parent
        write_changes(home, {name: read(name) for name in names})
        if (result := git(f"--include={parent}sglang/*")).returncode:
            raise Refused(f"{title} does not apply", evidence=_said(result))
        return {name: read_file(home, name) for name in names}


def read_file(root: Path, name: str) -> bytes | None:
    return (root / name).read_bytes() if (root / name).is_file() else None


def write_changes(root: Path, changes: Changes) -> None:
    for name, content in changes.items():
        (root / name).unlink(missing_ok=True)  # it may be a hard link into uv's cache
        if content is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)


def _package_parent(title: str, paths: list[str]) -> str:
    """Returns what stands before sglang/ in the patch's paths, such as python/ in a checkout."""
    installed = [path for path in paths if not _NOT_INSTALLED.match(path)]
    parents = [found[1] for path in installed if (found := _PACKAGE_PARENT.fullmatch(path))]
    parent = parents[0] if parents else ""
    outside = [
        path for path in installed if not path.startswith(f"{parent}sglang/") or ".." in Path(path).parts
    ]
    if outside or not installed:
        raise Refused(
            f"{title} changes {(outside or paths)[0]}, which is not in the sglang package",
            "take that file out of the patch. Another package, or another build of it, goes in `packages`",
        )
    return parent


def _said(result: "subprocess.CompletedProcess[bytes]") -> str:
    return result.stderr.decode(errors="replace")
