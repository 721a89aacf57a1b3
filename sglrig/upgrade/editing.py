"""`patch edit` and `patch save`: a series goes to git commits, and back once its cases pass."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from sglrig.console import say, step
from sglrig.errors import Failed, Problem, Refused
from sglrig.patching.series import load_series
from sglrig.paths import LOCKS, PATCHES
from sglrig.upgrade import locks
from sglrig.upgrade.cases import Scope, all_cases, first_fault, load_cases
from sglrig.upgrade.harness import Harness, running
from sglrig.upgrade.packages import environment
from sglrig.upgrade.store import Patch, write_series
from sglrig.upgrade.workbench import Workbench


@dataclass(frozen=True)
class Trial:
    """Where a release's cases can run, or why they cannot."""

    scope: Scope
    harness: Harness | None
    lock_files: dict[str, str]
    obstacle: Problem | None = None


def edit(version: str, folder: Path) -> None:
    series = load_series(version)
    bench = Workbench.create(folder, version, origin=version)
    bench.commit_release(version)
    for path in series.patches:
        bench.apply(Patch.read(path))
    say(f"{folder} has SGLang {version} under the tag `stock`, and a commit for each patch.")
    say(f"Change them with git, then run: sglrig patch save {shlex.quote(str(folder))}")


def save(folder: Path) -> None:
    bench = Workbench.at(folder)
    bench.patches()  # refuses an unfinished tree before the long steps
    scope = (
        Scope.of(PATCHES / bench.version) if bench.origin == bench.version else carried_scope(bench.origin)
    )
    with trial_of(bench.version, scope) as trial:
        test_and_write(bench, trial)


def carried_scope(origin: str) -> Scope:
    """Returns a carried series' scope: its origin's cases, on the new release's own dependencies."""
    return Scope.of(PATCHES / origin).model_copy(update={"environment": None, "borrowed": [], "probes": []})


@contextmanager
def trial_of(version: str, scope: Scope) -> Iterator[Trial]:
    home = scope.environment or version
    try:
        with step(f"Install the dependencies of SGLang {home}"):
            files = locks.files_for(home)
            python = environment(home, files["cpu.txt"])
    except Failed as error:
        yield Trial(scope, None, {}, error.problems[0])
        return
    with running(version, python, scope.borrowed) as harness:
        yield Trial(scope, harness, files if home == version else {})


def test_and_write(bench: Workbench, trial: Trial) -> None:
    patches = bench.patches()
    known = {case.id for case in all_cases()}
    for patch in patches:
        if unknown := [name for name in patch.field("Cases") if name not in known]:
            raise Refused(f"{patch.name} names the case {unknown[0]}", "add it to patches/cases.yaml")
    if trial.harness:
        _pass_cases(bench, patches, trial.harness, trial.scope)

    root = Path(bench.out or PATCHES)
    scope = trial.scope.model_dump(exclude_defaults=True)
    is_new = not (root / bench.version).exists()
    extras = {"scope.yaml": yaml.safe_dump(scope)} if scope and is_new else {}
    folder = write_series(root, bench.version, patches, bench.same, extras)
    say(f"Wrote {folder}")
    if trial.obstacle:
        raise Failed(
            f"the series merged, and is untested: {trial.obstacle.message}",
            "it has no lock, so it cannot be deployed. docs/upgrading.md says how to test it on other pins",
            trial.obstacle.evidence,
        )
    if trial.lock_files:
        lock_folder = folder if bench.out else LOCKS / bench.version
        locks.write(lock_folder, trial.lock_files)
        say(f"Wrote the locks in {lock_folder}")


def _pass_cases(bench: Workbench, patches: list[Patch], harness: Harness, scope: Scope) -> None:
    cases, faults = load_cases(scope), []
    with (
        step(f"Run {len(cases)} cases on the patched release") as progress,
        tempfile.TemporaryDirectory() as root,
    ):
        write_series(Path(root), bench.version, patches, bench.same, {})
        overlay = harness.overlay(load_series(bench.version, Path(root)))
        for name, case in cases.items():
            progress.detail = name
            if fault := first_fault(harness, overlay, case, scope):
                faults.append(f"{name}: {fault}")
        if faults:
            raise Failed(
                f"{len(faults)} of {len(cases)} cases fail on {bench.version}, so no series was written",
                f"fix the commits, then run: sglrig patch save {shlex.quote(str(bench.folder))}",
                "\n".join(faults[:20]),
            )
