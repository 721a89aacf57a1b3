"""Packages from PyPI, kept in the cache: SGLang's releases, and small sets of others."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from sglrig.base.errors import Failed, Refused, tail
from sglrig.base.paths import cache_dir, data_dir
from sglrig.runtime.build import HERE
from sglrig.runtime.patching.own import Changes
from sglrig.runtime.patching.series import Series

PLATFORM = ("--python-platform", "x86_64-manylinux_2_34")


def uv(*words: str | Path, failure: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    argv = [find_uv_bin(), "--system-certs", "--color=never", *words]
    variables = {**os.environ, "PROJECT_ROOT": str(data_dir().absolute()), **(env or {})}
    result = subprocess.run(argv, input=stdin, capture_output=True, text=True, env=variables)
    if result.returncode:
        raise Failed(failure, evidence=tail(result.stderr, 12))
    return result.stdout


def release_number(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise Refused(f"{text!r} is not a version", "name an SGLang release, such as 0.5.23") from None


def wheel_folder(name: str) -> Path:
    return data_dir() / "wheels" / name


def kept_wheel(name: str) -> Path | None:
    """Returns the wheel that `sources.keep` has for a commit or for a wheel of the owner's."""
    return next(wheel_folder(name).glob("*.whl"), None)


def requirement_of(wheel: Path) -> str:
    """Names a kept wheel in a way that holds here and in a runtime's archive."""
    return f"{wheel.name.partition('-')[0]} @ {HERE}{wheel.relative_to(data_dir()).as_posix()}"


def stock_tree(version: str) -> Path:
    """Returns the wheel of a release, or a kept one, unpacked. Nothing may write into it."""
    if wheel := kept_wheel(version):
        return _cached(f"sglang-{version}", lambda new: _unzip(wheel, new))
    try:
        return unpacked([f"sglang=={version}"])
    except Failed as error:
        raise Refused(
            f"cannot download SGLang {version}",
            "name a release that is on PyPI, from a machine that reaches it",
            error.problems[0].evidence,
        ) from None


def patched_files(series: Series) -> Changes:
    """Returns each file that the series changes in its own SGLang, or adds to it."""
    tree = stock_tree(series.version)
    return dict(series.applied_to({name: (tree / name).read_bytes() for name in series.targets}))


def unpacked(requirements: Sequence[str]) -> Path:
    """Returns a folder for the import path, with these packages and none of their dependencies."""
    install = ("pip", "install", "--no-deps", "--no-build", "--python", sys.executable, *PLATFORM, "--target")
    return _cached(
        _name(requirements[0], "\n".join(requirements)),
        lambda new: uv(*install, new, *requirements, failure=f"cannot fetch {requirements[0]}"),
    )


def _cached(name: str, make: Callable[[Path], object]) -> Path:
    folder = cache_dir() / "packages" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            make(Path(scratch, "new"))
            Path(scratch, "new").rename(folder)
    return folder


def _unzip(wheel: Path, folder: Path) -> None:
    """uv would refuse a wheel that is for the host's Python, and not for this one."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)


def _name(title: str, content: str) -> str:
    return f"{title.replace('==', '-')}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
