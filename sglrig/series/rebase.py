"""`patch rebase`: carries a series to another SGLang, with help from the other series."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sglrig.base.console import say, step, warn
from sglrig.base.errors import Failed, Refused
from sglrig.base.paths import IS_INSTALLED, cache_dir, own_series_dir
from sglrig.runtime.custom import is_release
from sglrig.runtime.packages import release_number, stock_tree
from sglrig.runtime.patching.series import Series, find_series, known_versions, load_series, versions
from sglrig.runtime.patching.store import Patch
from sglrig.series.cases import PROBES, first_fault, load_cases
from sglrig.series.editing import CaseRunner, carried_scope, case_runner, faults_of, test_and_write, too_new
from sglrig.series.merging import CLEAN, CONFLICT, MERGED, UNNEEDED, MergeResult, pick_any
from sglrig.series.origins import origins_of
from sglrig.series.repository import new_folder
from sglrig.series.workbench import Workbench

Others = Mapping[str, Sequence[Patch]]  # the other series' patches, the nearest series first


def rebase(to: str, origin: str | None, out: Path | None) -> None:
    version = release_number(to)
    if out and out.exists() and not out.is_dir():
        raise Refused(f"{out} is not a folder")
    if origin and not find_series(origin):
        load_series(origin)  # refuses it
    with step(f"Download SGLang {version}"):
        stock_tree(version)
    origins = origins_of(version, list(filter(is_release, known_versions())))
    origins = list(dict.fromkeys([origin, *origins])) if origin else origins
    with _carried(version, origins, out or (own_series_dir() if IS_INSTALLED else None)) as (bench, runner):
        test_and_write(bench, runner)


def carried_series(name: str, lock: str) -> Series:
    """Returns the series for a commit or a wheel, carried and tested first if need be.

    It can be made again, so it is kept in the cache. One that was finished by hand is kept for good.
    """
    revisions = ascii([load_series(version).revision for version in versions()])
    root = cache_dir() / "series" / hashlib.sha256(revisions.encode()).hexdigest()[:12]
    if name not in versions(root):
        with _carried(name, origins_of(name, versions()), own_series_dir(), lock) as (bench, runner):
            test_and_write(replace(bench, out=str(root)), runner)
    return load_series(name, root)


@contextmanager
def _carried(
    version: str, origins: Sequence[str], out: Path | None, lock: str | None = None
) -> Iterator[tuple[Workbench, CaseRunner]]:
    """Yields the work tree with the series merged. It is deleted, unless there is something to fix in it."""
    origin, *others = origins
    with case_runner(version, carried_scope(origin, version), lock) as runner:
        if lock and runner.obstacle:
            raise Failed(
                runner.obstacle.message, "its cases must run on this machine", runner.obstacle.evidence
            )
        patches = patches_of(origin)
        unneeded = no_longer_needed(patches, runner)
        bench = Workbench.create(new_folder(version), version, origin, out, lock)
        say(f"The series for {origin}, on SGLang {version}:")
        carry(bench, patches, unneeded, {other: patches_of(other) for other in others}, runner)
        try:
            yield bench, runner
        except Failed:
            if runner.obstacle:
                shutil.rmtree(bench.folder)
            raise
    shutil.rmtree(bench.folder)
    if set(runner.scope.apis) == {"chat"}:
        warn("this series fixes only /v1/chat/completions")
    for lack in too_new(version, carried_scope(origin)).values():
        warn(f"SGLang {version} {lack}, and no patch fixes that")


def patches_of(version: str) -> list[Patch]:
    return [Patch.read(path) for path in (find_series(version) or load_series(version)).patches]


def carry(
    bench: Workbench,
    patches: list[Patch],
    unneeded: set[str],
    others: Others | None = None,
    runner: CaseRunner | None = None,
) -> None:
    """Reports on every patch. With a conflict, git is left standing at the first one."""
    verdicts, commits = merge_series(bench, patches, unneeded, others or {}, runner)
    for name, verdict in verdicts.items():
        say(f"  {name:<24}{verdict}")
    if conflicts := [name for name, verdict in verdicts.items() if verdict.name == CONFLICT]:
        raise Failed(
            f"{len(conflicts)} of {len(patches)} patches conflict, so no series was written",
            bench.stand_at_conflict(commits, conflicts[0]),
        )


def merge_series(
    bench: Workbench, patches: list[Patch], unneeded: set[str], others: Others, runner: CaseRunner | None
) -> tuple[dict[str, MergeResult], list[str]]:
    """Commits each patch that merges. Returns the verdicts, and the commits of all the patches that stay."""
    variants: dict[str, dict[str, str]] = {}
    for version, series in {bench.origin: patches, **others}.items():
        bench.commit_release(version)
        for patch in series:
            variants.setdefault(patch.name, {})[version] = bench.apply(patch)
    bench.commit_release(bench.version)

    verdicts, commits = {}, {}
    for name in (patch.name for patch in patches):
        verdicts[name] = MergeResult(UNNEEDED) if name in unneeded else pick_any(bench, variants[name])
        commits[name] = variants[name][bench.origin] if verdicts[name].name == CONFLICT else bench.head()
    if runner and runner.harness:
        for version, patch in ((version, patch) for version, series in others.items() for patch in series):
            if patch.name not in verdicts and _borrow(bench, patch, variants.pop(patch.name, {}), runner):
                verdicts[patch.name], commits[patch.name] = (
                    MergeResult(MERGED, f"from {version}"),
                    bench.head(),
                )
        for patch in patches:
            own = [name for name in patch.field("Cases") if name in load_cases(runner.scope)]
            if verdicts[patch.name].name == CONFLICT and own and not faults_of(bench, runner, own):
                verdicts[patch.name] = MergeResult(UNNEEDED)
    return verdicts, [commits[name] for name, verdict in verdicts.items() if verdict.name != UNNEEDED]


def _borrow(bench: Workbench, patch: Patch, variants: dict[str, str], runner: CaseRunner) -> bool:
    """Commits a patch that only another series has, if it fixes a case that fails without it."""
    before = bench.head()
    if not variants or pick_any(bench, variants).name not in (CLEAN, MERGED):
        return False
    picked, with_it = bench.head(), faults_of(bench, runner, patch.field("Cases"))
    bench.git("reset", "--quiet", "--hard", before)
    if fixes := bool(faults_of(bench, runner, patch.field("Cases")).keys() - with_it.keys()):
        bench.git("reset", "--quiet", "--hard", picked)
    return fixes


def no_longer_needed(patches: list[Patch], runner: CaseRunner) -> set[str]:
    """Returns those whose cases all pass on the stock release, and that no needed patch builds on."""
    harness, cases = runner.harness, load_cases(runner.scope.model_copy(update={"probes": PROBES}))
    if harness is None:
        return set()
    unneeded, required = set(), set()
    with step("Run each patch's cases on the stock release") as progress:
        for patch in reversed(patches):
            progress.detail = patch.name
            own = [cases[name] for name in patch.field("Cases") if name in cases]
            faults = (first_fault(harness, harness.stock, case, runner.scope) for case in own)
            if own and patch.name not in required and not any(faults):
                unneeded.add(patch.name)
            else:
                required.update(patch.field("Requires"))
    return unneeded
