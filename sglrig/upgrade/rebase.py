"""`patch rebase`: carries a series to another release by git's three-way merge."""

import shlex
import shutil
import tempfile
from pathlib import Path

from sglrig.console import say, step
from sglrig.errors import Failed, Refused
from sglrig.patching.series import load_series, versions
from sglrig.paths import ASSETS, cache_dir
from sglrig.upgrade.cases import first_fault, load_cases
from sglrig.upgrade.editing import Trial, carried_scope, test_and_write, trial_of
from sglrig.upgrade.packages import release_number, stock_tree
from sglrig.upgrade.store import Patch, nearest
from sglrig.upgrade.workbench import Workbench

CLEAN, MERGED, CONFLICT, UNNEEDED = "clean", "merged", "conflict", "no longer needed"


def rebase(to: str, origin: str | None, out: Path | None) -> None:
    version = release_number(to)
    if out is None and ASSETS.name == "_assets":
        raise Refused("this sglrig is not a checkout, so it has no patches/ to write to", "add --out DIR")
    if out and out.exists() and not out.is_dir():
        raise Refused(f"{out} is not a folder")
    series = load_series(origin or nearest(version, versions()))
    patches = [Patch.read(path) for path in series.patches]
    with step(f"Download SGLang {version}"):
        stock_tree(version)

    with trial_of(version, carried_scope(series.version)) as trial:
        unneeded = no_longer_needed(patches, trial)
        (cache_dir() / "upgrades").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{version}-", dir=cache_dir() / "upgrades"))
        bench = Workbench.create(folder, version, series.version, out)
        say(f"The series for {series.version}, on SGLang {version}:")
        carry(bench, patches, unneeded)
        try:
            test_and_write(bench, trial)
        except Failed:
            if trial.obstacle:
                shutil.rmtree(folder)
            raise
    shutil.rmtree(folder)


def carry(bench: Workbench, patches: list[Patch], unneeded: set[str]) -> None:
    """Reports on every patch. With a conflict, git is left standing at the first one."""
    bench.commit_release(bench.origin)
    commits = {patch.name: bench.apply(patch) for patch in patches}
    if bench.version != bench.origin:
        bench.commit_release(bench.version)
    bench.git("reset", "--quiet", "--hard", "stock")

    verdicts = {}
    for patch in patches:
        verdict, files = (
            (UNNEEDED, "") if patch.name in unneeded else _pick(bench, patch, commits[patch.name])
        )
        verdicts[patch.name] = verdict
        say(f"  {patch.name:<24}{verdict}{f' in {files}' if files else ''}")
    if conflicts := [name for name, verdict in verdicts.items() if verdict == CONFLICT]:
        bench.git("reset", "--quiet", "--hard", "stock")
        bench.succeeds("cherry-pick", *(commits[name] for name in verdicts if verdicts[name] != UNNEEDED))
        folder = shlex.quote(str(bench.folder))
        raise Failed(
            f"{len(conflicts)} of {len(patches)} patches conflict, so no series was written",
            f"git stands at {conflicts[0]}: cd {folder} && git status\n"
            "fix the files, then: git add -u && git cherry-pick --continue (or --skip, to drop the patch)\n"
            f"when git is done: sglrig patch save {folder}",
        )


def _pick(bench: Workbench, patch: Patch, commit: str) -> tuple[str, str]:
    applies = bench.succeeds("apply", "--check", stdin=patch.diff)
    if bench.succeeds("cherry-pick", commit):
        return CLEAN if applies else MERGED, ""
    files = bench.git("diff", "--name-only", "--diff-filter=U").split()
    bench.git("reset", "--quiet", "--hard")
    # With nothing in conflict, the pick was empty: upstream has made the same change.
    return CONFLICT if files else UNNEEDED, ", ".join(Path(name).name for name in files)


def no_longer_needed(patches: list[Patch], trial: Trial) -> set[str]:
    """Returns those whose cases all pass on the stock release, and that no needed patch builds on."""
    harness, cases = trial.harness, load_cases(trial.scope)
    if harness is None:
        return set()
    unneeded, required = set(), set()
    with step("Run each patch's cases on the stock release") as progress:
        for patch in reversed(patches):
            progress.detail = patch.name
            own = [cases[name] for name in patch.field("Cases") if name in cases]
            faults = (first_fault(harness, harness.stock, case, trial.scope) for case in own)
            if own and patch.name not in required and not any(faults):
                unneeded.add(patch.name)
            else:
                required.update(patch.field("Requires"))
    return unneeded
