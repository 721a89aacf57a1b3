"""Carries the owner's patches to another SGLang. The originals stay as they are, for the one that serves."""

import json
import shutil
from pathlib import Path

from sglrig.agent.stored import write_file
from sglrig.base.console import say
from sglrig.base.errors import Failed, Refused
from sglrig.plan.custom import carried_copy
from sglrig.runtime.custom import Custom
from sglrig.runtime.packages import patched_files, stock_tree
from sglrig.runtime.patching import own
from sglrig.runtime.patching.series import Series
from sglrig.series.merging import CLEAN, CONFLICT, UNNEEDED, pick
from sglrig.series.prepare import check_own_patches
from sglrig.series.repository import Repository, new_folder

SETTINGS = ".git/sglrig-own.json"


def carry(host_file: str, old: tuple[Series, Custom], new: tuple[Series, Custom]) -> None:
    """Each pair is a series, and the host file's patches as they are read for that SGLang."""
    (old_series, custom), version = old, new[0].version
    say(f"The patches of {host_file}, on SGLang {version}:")
    try:
        check_own_patches(*new, host_file)
    except Refused:
        check_own_patches(old_series, custom, host_file)  # names one that fits neither
    else:
        for patch in new[1].patches:
            _report(
                patch.original, CLEAN if patch.path == patch.original else f"carried before: {patch.path}"
            )
        return

    repository = Repository(new_folder(f"{version}-own"))
    repository.init()
    originals = [patch.original for patch in custom.patches]
    (repository.folder / SETTINGS).write_text(json.dumps({"version": version, "originals": originals}))
    _commit_patched(repository, old_series)
    commits = {}
    for patch in custom.patches:
        own.write_changes(repository.folder, _changes(repository, Path(patch.path)))
        commits[patch.original] = repository.commit_all(patch.original)
    _commit_patched(repository, new[0])

    verdicts = {}
    for original, commit in commits.items():
        verdicts[original] = pick(repository, commit)
        repository.git("reset", "--quiet", "--hard")
        _report(original, str(verdicts[original]))
    if conflicts := [original for original, verdict in verdicts.items() if verdict.name == CONFLICT]:
        needed = [commits[original] for original, verdict in verdicts.items() if verdict.name != UNNEEDED]
        raise Failed(
            f"{len(conflicts)} of the {len(commits)} patches of {host_file} conflict, so none was written",
            repository.stand_at_conflict(needed, Path(conflicts[0]).name),
        )
    save(repository.folder)
    shutil.rmtree(repository.folder)


def save(folder: Path) -> None:
    """Writes a copy of each patch that does not apply as it is. One without a commit gets an empty copy."""
    repository, settings = Repository(folder.absolute()), json.loads((folder / SETTINGS).read_text())
    repository.refuse_unless_finished()
    commits = {}
    for commit in repository.commits():
        original = repository.git("show", "--no-patch", "--format=%B", commit).partition("\n")[0]
        if original not in settings["originals"] or original in commits:
            raise Refused(
                f"the commit {original!r} is not one patch", "squash it, with `git rebase -i stock`"
            )
        commits[original] = commit
    for original in settings["originals"]:
        copy, opening = carried_copy(Path(original), settings["version"])
        diff = (
            repository.git("show", "--binary", "--format=", commits[original]) if original in commits else ""
        )
        if diff and _fits(repository, Path(original), commits[original]):
            continue
        copy.parent.mkdir(exist_ok=True)
        text = opening + (diff or "This SGLang does not need the patch.\n")
        write_file(copy, text.encode("utf-8", "surrogateescape"))
        say(f"Wrote {copy}")


def _report(original: str, verdict: str) -> None:
    say(f"  {Path(original).name:<23} {verdict}")


def _changes(repository: Repository, patch: Path) -> own.Changes:
    return own.changes_of(
        str(patch), own.read_patch(patch), lambda name: own.read_file(repository.folder, name)
    )


def _fits(repository: Repository, original: Path, commit: str) -> bool:
    """Whether the original itself makes that commit's change."""
    head = repository.head()
    repository.git("reset", "--quiet", "--hard", f"{commit}^")
    try:
        own.write_changes(repository.folder, _changes(repository, original))
        return repository.succeeds("diff", "--quiet", repository.commit_all("trial"), commit)
    except Refused:
        return False
    finally:
        repository.git("reset", "--quiet", "--hard", head)


def _commit_patched(repository: Repository, series: Series) -> None:
    """Starts a new history. It has the whole package, so that git can follow a file that upstream moved."""
    repository.git("checkout", "--quiet", "--orphan", f"sglang-{series.version}")
    shutil.rmtree(repository.folder / "sglang", ignore_errors=True)
    built = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(stock_tree(series.version) / "sglang", repository.folder / "sglang", ignore=built)
    own.write_changes(repository.folder, patched_files(series))
    repository.commit_all(f"SGLang {series.version}, with the series")
    repository.git("tag", "--force", "stock")
