"""Packages from PyPI, kept in the cache: SGLang's releases, and what their cases run on."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from sglrig.agent.layout import COMPLETE
from sglrig.errors import Failed, Refused, tail
from sglrig.paths import cache_dir
from sglrig.runtime.build import PYTHONS

PLATFORM = ("--python-platform", "x86_64-manylinux_2_34")


def uv(*words: str | Path, failure: str, stdin: str = "") -> str:
    argv = [find_uv_bin(), "--system-certs", "--color=never", *words]
    result = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise Failed(failure, evidence=tail(result.stderr, 12))
    return result.stdout


def release_number(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise Refused(f"{text!r} is not a version", "name an SGLang release, such as 0.5.23") from None


def stock_tree(version: str) -> Path:
    """Returns the release's wheel, unpacked. Nothing may write into it."""
    try:
        return unpacked([f"sglang=={version}"])
    except Failed as error:
        raise Refused(
            f"cannot download SGLang {version}",
            "name a release that is on PyPI, from a machine that reaches it",
            error.problems[0].evidence,
        ) from None


def unpacked(requirements: Sequence[str]) -> Path:
    """Returns a folder for the import path, with these packages and none of their dependencies."""
    folder = cache_dir() / "packages" / _name(requirements[0], "\n".join(requirements))
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            install = ("pip", "install", "--no-deps", "--no-build", "--python", sys.executable, *PLATFORM)
            uv(
                *install,
                "--target",
                f"{scratch}/new",
                *requirements,
                failure=f"cannot fetch {requirements[0]}",
            )
            Path(scratch, "new").rename(folder)
    return folder


def environment(version: str, lock: str) -> Path:
    """Returns the Python of a venv that holds what the lock names."""
    folder = cache_dir() / "environments" / _name(version, lock)
    python = folder / "bin" / "python"
    if not (folder / COMPLETE).exists():
        shutil.rmtree(folder, ignore_errors=True)
        failure = f"cannot install the dependencies of SGLang {version}"
        uv("venv", "--no-project", "--python", PYTHONS, folder, failure=failure)
        uv("pip", "sync", "--require-hashes", "--python", python, "-", failure=failure, stdin=lock)
        (folder / COMPLETE).touch()
    return python


def _name(title: str, content: str) -> str:
    return f"{title.replace('==', '-')}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
