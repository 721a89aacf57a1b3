"""Keeps the wheels that are not from PyPI: the owner's own, and those built here from a commit."""

import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from sglrig.base.console import step
from sglrig.base.errors import Failed, Refused, tail
from sglrig.base.paths import cache_dir
from sglrig.runtime.custom import GitCommit, Wheel
from sglrig.runtime.packages import kept_wheel, uv, wheel_folder


def keep(source: GitCommit | Wheel) -> Path:
    """Returns the wheel, copied or built first if need be. A lock holds its hash, so it is made only once."""
    if not kept_wheel(source.name):
        folder = wheel_folder(source.name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            if isinstance(source, GitCommit):
                _build(source, new)
            elif _is_wheel(Path(source.path)):
                shutil.copy(source.path, new)
            else:
                raise Refused(f"{source.path} is not a wheel", "download or build it again")
            new.replace(folder)
    return next(wheel_folder(source.name).glob("*.whl"))


def _is_wheel(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(".dist-info/METADATA") for name in archive.namelist())


def _build(commit: GitCommit, out: Path) -> None:
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_dir()) as scratch:
        checkout = Path(scratch)
        with step(f"Fetch {commit}"):
            _check_out(commit, checkout)
        homes = [one for one in (checkout / "python", checkout) if (one / "pyproject.toml").exists()]
        if not homes:
            raise Refused(f"{commit} has no python/pyproject.toml", "name a repository of SGLang")
        try:
            with step("Build its wheel"):
                # Without its Rust extensions the wheel needs no toolchain here, and fits any host.
                build = ("build", "--wheel", "--out-dir", out, homes[0])
                uv(*build, failure="", env={"SGLANG_BUILD_RUST_EXTS": "none"})
        except Failed as error:
            hint = "build its wheel yourself, and name that with `sglang: {wheel: FILE}`"
            raise Refused(f"cannot build {commit}", hint, error.problems[0].evidence) from None
    if not list(out.glob("sglang-*.whl")):
        raise Refused(f"{commit} builds another package than sglang", "name a repository of SGLang")


def _check_out(commit: GitCommit, folder: Path) -> None:
    def git(*words: str) -> "subprocess.CompletedProcess[str]":
        # The user's own settings stay, since they hold the credentials.
        env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        return subprocess.run(["git", *words], cwd=folder, env=env, capture_output=True, errors="replace")

    # The history comes too, without its files: the build takes its version from the tags.
    cloned = git("clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", commit.git, ".")
    if cloned.returncode:
        raise Refused(f"cannot clone {commit.git}", "check the URL, and your access", tail(cloned.stderr, 5))
    if git("cat-file", "-e", commit.ref).returncode:
        git("fetch", "--quiet", "origin", commit.ref)  # a pull request's commit is on no branch
    found = git("rev-parse", "--verify", "--quiet", f"{commit.ref}^{{commit}}").stdout.strip()
    if not found.startswith(commit.ref):
        raise Refused(f"{commit.git} has no commit {commit.ref}", "push it there, and give all 40 digits")
    if (result := git("-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", found)).returncode:
        raise Refused(f"cannot check out {commit}", "check your access to it", tail(result.stderr, 5))
