"""A git repository that sglrig made for a merge, and that the user may have to finish by hand."""

import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sglrig.base import hints
from sglrig.base.errors import Failed, Refused, tail
from sglrig.base.paths import cache_dir

# Neither the user's settings nor a repository around us may change a patch's text.
_GIT_ENV = {
    "GIT_CONFIG_NOSYSTEM": "1",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "sglrig"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "sglrig@localhost"),
}
_UNFINISHED = ("sequencer", "CHERRY_PICK_HEAD", "rebase-merge", "rebase-apply")


@dataclass(frozen=True)
class Repository:
    folder: Path

    def init(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=series")
        self.git("config", "gc.auto", "0")  # it would run in the background, while the folder is deleted

    def run(
        self, *words: str, stdin: str = "", env: dict[str, str] | None = None
    ) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            ["git", *words],
            cwd=self.folder,
            env={"PATH": os.environ["PATH"], **_GIT_ENV, **(env or {})},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )

    def git(self, *words: str, stdin: str = "", env: dict[str, str] | None = None) -> str:
        result = self.run(*words, stdin=stdin, env=env)
        if result.returncode:
            raise Failed(f"git {words[0]} failed in {self.folder}", evidence=tail(result.stderr))
        return result.stdout

    def succeeds(self, *words: str, stdin: str = "", env: dict[str, str] | None = None) -> bool:
        return not self.run(*words, stdin=stdin, env=env).returncode

    def commit_all(self, message: str) -> str:
        self.git("add", "--all", "--force")
        self.git("commit", "--quiet", "--allow-empty", "--cleanup=verbatim", "--file=-", stdin=message)
        return self.head()

    def head(self) -> str:
        return self.git("rev-parse", "HEAD").strip()

    def unmerged(self) -> list[str]:
        return self.git("diff", "--name-only", "--diff-filter=U").splitlines()

    def commits(self) -> list[str]:
        """Lists those after the tag `stock`, oldest first."""
        return self.git("rev-list", "--reverse", "stock..").split()

    def refuse_unless_finished(self) -> None:
        if any((self.folder / ".git" / name).exists() for name in _UNFINISHED):
            raise Refused(f"git is not finished in {self.folder}", "`git status` there says how to go on")
        if changes := self.git("status", "--short"):
            raise Refused(f"{self.folder} has changes that are in no commit", "commit or drop them", changes)

    def stand_at_conflict(self, commits: list[str], first: str) -> str:
        """Picks the commits until one conflicts, and returns the hint that says how to go on."""
        self.git("reset", "--quiet", "--hard", "stock")
        self.succeeds("cherry-pick", *commits)
        folder = shlex.quote(str(self.folder))
        return (
            f"git stands at {first}: cd {folder} && git status\n"
            "fix the files, then: git add -u && git cherry-pick --continue (or --skip, to drop the patch)\n"
            f"when git is done: {hints.program()} patch save {folder}"
        )


def new_folder(title: str) -> Path:
    """Returns a folder that outlasts the command."""
    (cache_dir() / "upgrades").mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{title}-", dir=cache_dir() / "upgrades"))
