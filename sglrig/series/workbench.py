"""A git work tree: a release's Python files as the first commit, then one commit for each patch.

A commit's subject is the patch's name, and its body is the patch's header.
"""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from sglrig.base.errors import Refused
from sglrig.runtime.packages import stock_tree
from sglrig.runtime.patching.store import Patch
from sglrig.series.repository import Repository

_REQUIRED_FIELDS = ("Description", "Cases", "Forwarded")


@dataclass(frozen=True)
class Workbench(Repository):
    version: str
    origin: str  # the series that it was opened from
    out: str | None  # where it is to be saved, if not with the shipped series
    lock: str | None = None  # what a commit's cases run on

    @classmethod
    def create(
        cls, folder: Path, version: str, origin: str, out: Path | None = None, lock: str | None = None
    ) -> "Workbench":
        if folder.exists() and any(folder.iterdir()):
            raise Refused(f"{folder} is not empty", f"finish with `sglrig patch save {folder}`, or delete it")
        bench = cls(folder.absolute(), version, origin, str(out.absolute()) if out else None, lock)
        bench.init()
        settings = {key: value for key, value in vars(bench).items() if key != "folder"}
        (folder / ".git" / "sglrig.json").write_text(json.dumps(settings))
        return bench

    @classmethod
    def at(cls, folder: Path) -> "Workbench":
        settings = folder / ".git" / "sglrig.json"
        if not settings.exists():
            raise Refused(f"{folder} is not a series' work tree", "`sglrig patch edit VERSION DIR` makes one")
        return cls(folder.absolute(), **json.loads(settings.read_text()))

    def commit_release(self, version: str) -> None:
        """Starts a new history, whose first commit is that release."""
        self.git(
            "checkout", "--quiet", "--orphan", f"sglang-{version}-{len(self.git('branch').splitlines())}"
        )
        shutil.rmtree(self.folder / "sglang", ignore_errors=True)
        source = stock_tree(version)
        for path in (source / "sglang" / "srt").rglob("*.py"):
            target = self.folder / path.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        self.commit_all(f"SGLang {version}")
        self.git("tag", "--force", "stock")

    def commit(self, patch: Patch) -> str:
        """Commits what is staged, under the patch's name and header."""
        message = f"{patch.name}\n\n{patch.header}\n"
        self.git("commit", "--quiet", "--cleanup=verbatim", "--file=-", stdin=message)
        return self.git("rev-parse", "HEAD").strip()

    def apply(self, patch: Patch) -> str:
        self.git("apply", "--index", stdin=patch.diff)
        return self.commit(patch)

    def patches(self) -> list[Patch]:
        self.refuse_unless_finished()
        patches = [self._patch(commit) for commit in self.commits()]
        names = [patch.name for patch in patches]
        if twice := [name for name in names if names.count(name) > 1]:
            raise Refused(f"two commits are named {twice[0]}", "squash them, or rename one")
        return [patch.requiring_only(names) for patch in patches]

    def same(self, stored: Patch, new: Patch) -> bool:
        """Whether `stored` can stand for `new`, a patch of this tree. Line numbers may differ."""
        if stored.header != new.header:
            return False
        commit = self.commits()[
            self.git("log", "--reverse", "--format=%s", "stock..").split().index(new.name)
        ]
        index = {"GIT_INDEX_FILE": str(self.folder / ".git" / "trial-index")}
        self.git("read-tree", f"{commit}^", env=index)
        if not self.succeeds("apply", "--cached", stdin=stored.diff, env=index):
            return False
        return self.git("write-tree", env=index) == self.git("rev-parse", f"{commit}^{{tree}}")

    def _patch(self, commit: str) -> Patch:
        name, _, header = self.git("show", "--no-patch", "--format=%s%n%b", commit).strip().partition("\n")
        hint = "reword it with `git rebase -i stock`; docs/patching.md has the form"
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
            raise Refused(f"the subject {name!r} is not a patch's name, such as cut-off-calls", hint)
        if whole := self.git("diff", "--name-only", "--no-renames", "--diff-filter=AD", f"{commit}^", commit):
            raise Refused(f"{name} adds or deletes a file", "new code goes in patches/modules/", whole)
        diff = re.sub(r"(?m)^index \w+\.\.\w+.*\n", "", self.git("diff", f"{commit}^", commit))
        patch = Patch(name, header, diff)
        if missing := [field for field in _REQUIRED_FIELDS if not patch.field(field)]:
            raise Refused(f"the message of {name} has no {' or '.join(missing)} field", hint)
        return patch
