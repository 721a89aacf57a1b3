"""Lock files for the runtimes. `python -m sglrig.runtime.locks [--upgrade]` rewrites the shipped ones."""

import re
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import Distribution
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sglrig.agent.stored import write_file
from sglrig.base.console import warn
from sglrig.base.errors import Failed
from sglrig.base.paths import LOCKS, OVERRIDES
from sglrig.runtime.build import wheels_python
from sglrig.runtime.custom import is_release
from sglrig.runtime.packages import PLATFORM, kept_wheel, requirement_of, stock_tree, uv
from sglrig.runtime.patching.store import nearest
from sglrig.runtime.recipe import lock_file

DEVICES = ("cpu", "cuda")
# sglang-kernel needs libcuda to import, so the CPU runtime has a shim from simulation/ in its place.
# Some releases of cuda-tile are not on PyPI: their installer fetches them from NVIDIA's own index.
_GPU_ONLY = ("sglang-kernel", "cuda-tile")
_NEVER = "; sys_platform == 'never'"  # an override with this marker leaves its package out
_HOST = {"sys_platform": "linux", "platform_machine": "x86_64", "extra": ""}


def locked_versions() -> list[str]:
    return [path.name for path in LOCKS.iterdir() if path.is_dir()]


def files_for(version: str) -> dict[str, str]:
    """Returns the shipped locks, or new ones. The cases need only the CPU's, so the other may be missing."""
    if version in locked_versions():
        return {path.name: path.read_text() for path in (LOCKS / version).iterdir()}
    files = lock(version, "cpu")
    try:
        files |= lock(version, "cuda")
    except Failed as error:
        warn(f"there is no CUDA lock, so a deploy will try again: {error.problems[0].message}")
    return files


def lock(version: str, device: str, *flags: str, packages: Sequence[str] = ()) -> dict[str, str]:
    """Returns the input and the lock, by file name. The nearest release's pins stay wherever they can.

    `packages` are added, and override whatever SGLang asks of them.
    """
    models = [one for one in locked_versions() if (LOCKS / one / f"{device}.in").exists()]
    model = LOCKS / nearest(version if is_release(version) else _metadata(version).version, models) / device
    wheel, pins = kept_wheel(version), _pins(version)
    sglang = requirement_of(wheel) if wheel else f"sglang=={version}"
    others = [
        line for line in model.with_suffix(".in").read_text().splitlines() if not re.match("sglang==", line)
    ]
    own = {_name(line): _with_extras(line, pins) for line in packages}
    overrides = (_shipped_overrides(pins) if device == "cpu" else {}) | own
    added = [line for name, line in overrides.items() if name in own or _name(line) != name]
    wanted = "".join(f"{line}\n" for line in (sglang, *others))
    omitted = [f"--no-emit-package={name}" for name in _GPU_ONLY if device == "cpu"]
    try:
        text = _compile(
            "\n".join([wanted, *added]),
            lock_file(version, device) or model.with_suffix(".txt"),
            [line if _name(line) == name else name + _NEVER for name, line in overrides.items()],
            f"SGLang {version}",
            *omitted,
            *flags,
        )
    except Failed as error:
        asked = [str(pin) for name, pin in pins.items() if name not in overrides and "==" in str(pin)]
        asked += own.values()
        raise _unavailable(version, asked, error) or error from None
    return {f"{device}.in": wanted, f"{device}.txt": text}


def lock_router(*flags: str) -> dict[str, str]:
    return _lock_of("router", *flags)


def _lock_of(program: str, *flags: str) -> dict[str, str]:
    wanted, name = (LOCKS / f"{program}.in").read_text(), f"{program}.txt"
    return {f"{program}.in": wanted, name: _compile(wanted, LOCKS / name, [], f"the {program}", *flags)}


def versions_in(lock_text: str) -> dict[str, str]:
    """Returns each locked package's version, or its wheel's name."""
    lines = re.findall(r"(?m)^([\w.-]+)(?:==| @ \S*/)([^\s/]+)", lock_text)
    return dict(lines)


def write(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_file(folder / name, text)


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _metadata(version: str) -> Distribution:
    return Distribution.at(next(stock_tree(version).glob("*.dist-info")))


def _pins(version: str) -> dict[str, Requirement]:
    """Returns what that SGLang requires on a host, without the markers."""
    pins = {}
    for requirement in map(Requirement, _metadata(version).requires or ()):
        if requirement.marker is None or requirement.marker.evaluate(_HOST):
            requirement.marker = None
            pins[_name(requirement.name)] = requirement
    return pins


def _with_extras(line: str, pins: dict[str, Requirement]) -> str:
    """An override replaces SGLang's whole requirement, and would lose an extra such as [cu13]."""
    requirement = Requirement(line)
    if pin := pins.get(_name(line)):
        requirement.extras = requirement.extras or pin.extras
    return str(requirement)


def _shipped_overrides(pins: dict[str, Requirement]) -> dict[str, str]:
    entries = yaml.safe_load(OVERRIDES.read_bytes()) or {}
    return {
        name: entries[f"{name}{pin.specifier}"].get("use", name + _NEVER)
        for name, pin in pins.items()
        if f"{name}{pin.specifier}" in entries
    }


def _compile(wanted: str, earlier: Path, overrides: Sequence[str], title: str, *flags: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "lock.txt")
        output.write_text(earlier.read_text())
        if overrides:
            Path(scratch, "overrides.txt").write_text("\n".join(overrides))
            flags += (f"--overrides={scratch}/overrides.txt",)
        uv(
            *("pip", "compile", "--no-header", "--no-annotate", "--generate-hashes"),
            *(*_target(wanted), *flags, "-", "--output-file", str(output)),
            failure=f"cannot resolve the dependencies of {title}",
            stdin=wanted,
        )
        return output.read_text()


def _target(wanted: str) -> tuple[str, ...]:
    return (f"--python-version={wheels_python(wanted) or '3.11'}", *PLATFORM)


def _unavailable(version: str, requirements: list[str], error: Failed) -> Failed | None:
    """Names each requirement that does not resolve even alone, since uv stops at the first."""
    evidence = error.problems[0].evidence
    if "No solution found" not in evidence:
        return None
    missing = []
    for line in requirements:
        try:
            uv("pip", "compile", *_target("\n".join(requirements)), "-", failure="", stdin=line)
        except Failed:
            missing.append(line)
    if not missing:
        return None
    return Failed(
        f"SGLang {version} needs {', '.join(missing)}, which this machine's package index cannot supply",
        "use an index that has them (UV_INDEX=URL, also on the host), or name another version or a wheel "
        "of each in the host file's `packages`",
        evidence,
    )


if __name__ == "__main__":
    write(LOCKS, lock_router(*sys.argv[1:]) | _lock_of("harness", *sys.argv[1:]))
    for shipped in LOCKS.glob("*/*.in"):
        write(shipped.parent, lock(shipped.parent.name, shipped.stem, *sys.argv[1:]))
