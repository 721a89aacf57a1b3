"""`patch capture`: writes a tree's hand edits as patches, apart from those that the series covers."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from sglrig.base.console import say, step, warn
from sglrig.base.errors import Refused
from sglrig.runtime.custom import Custom
from sglrig.runtime.packages import patched_files, release_number, stock_tree
from sglrig.runtime.patching import own
from sglrig.runtime.patching.series import Series, find_series
from sglrig.runtime.patching.store import Patch
from sglrig.runtime.patching.tree import find_tree
from sglrig.series.cases import first_fault, load_cases
from sglrig.series.editing import case_runner, scope_of
from sglrig.series.edits import Hunk, changed_lines, diff_of, edited_files, hunks_of, joined, with_hunks
from sglrig.series.merging import merged_bytes
from sglrig.series.prepare import series_of

MAX_FILES = 200
COVERED, CONFLICTS = "covered", "conflicts"
_TRIED_BY_CASES = re.compile(r"sglang/srt/((entrypoints|parser|function_call|sglrig_chat)/.*|environ)\.py")


def capture(folder: Path, out: Path, release: str | None = None) -> None:
    tree = find_tree(folder)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise Refused(f"{out} is not an empty folder", "name a new one, so that nothing is overwritten")
    if not release and (not tree.version or "dev" in tree.version):
        hint = "name it with --release. Between releases, commit the edits, and use `sglang: {git, ref}`"
        raise Refused(f"{tree.root} does not say which release it is", hint)
    version = release_number(release or tree.version.partition("+")[0])
    stock = stock_tree(version)
    edited = edited_files(tree, stock)
    if len(edited) > MAX_FILES:
        hint = (
            f"the limit is {MAX_FILES}. Name its real release with --release, or use `sglang: {{git, ref}}`"
        )
        raise Refused(f"{len(edited)} files differ from SGLang {version}", hint)
    if tree.applied_series:
        say(f"The series for {tree.applied_series} is applied there. Its changes are no hand edits.")
    if not edited:
        say(f"{tree.root} has no hand edits to SGLang {version}.")
        return

    series = find_series(version) or series_of(version, Custom())
    patched, patches = patched_files(series), [Patch.read(path) for path in series.patches]
    bases = {name: _base(name, content, stock, patched) for name, content in edited.items()}
    hunks = [hunk for name in edited for hunk in hunks_of(name, diff_of(name, bases[name], edited[name]))]
    covers = {hunk: why for hunk in hunks if (why := _same_text(hunk, patches))}
    covers |= _same_fix([hunk for hunk in hunks if hunk not in covers], hunks, bases, edited, series)

    say(f"The hand edits to SGLang {version}:")
    for name in edited:
        after_series = patched[name] if name in patched else own.read_file(stock, name)
        say(f"  {name}")
        diffs = _sorted_out([hunk for hunk in hunks if hunk.file == name], covers, bases[name], after_series)
        if name in patched and bases[name] == patched[name]:
            names = [patch.name for patch in patches if f"+++ b/{name}\n" in patch.diff]
            say(f"    covered: it has the changes of {', '.join(names) or 'the series'}")
            diffs[COVERED] = diff_of(name, own.read_file(stock, name), patched[name]) + diffs.get(COVERED, "")
        for place in filter(diffs.get, diffs):
            path = out / place / f"{name.removeprefix('sglang/').replace('/', '-')}.patch"
            path.parent.mkdir(parents=True, exist_ok=True)
            text = f"Description: Hand edits to SGLang {version}\n---\n{diffs[place]}"
            path.write_text(text, "utf-8", "surrogateescape")
            say(f"    wrote {path}")
    if any(out.glob("*.patch")):
        say(f"To deploy those that are not covered, add this to the host file: patches: [{out.absolute()}]")
    if (out / CONFLICTS).exists():
        warn(f"a deploy leaves out {out / CONFLICTS}. Make those edits again on a patched tree")


def _base(name: str, content: bytes | None, stock: Path, patched: own.Changes) -> bytes | None:
    """Returns the text that the edits were made on: the series' own, if the file has all its changes."""
    original = own.read_file(stock, name)
    if name not in patched:
        return original
    series_lines = changed_lines(diff_of(name, original, patched[name]))
    has_series = original is None or series_lines <= changed_lines(diff_of(name, original, content))
    return patched[name] if has_series else original


def _same_text(hunk: Hunk, patches: Sequence[Patch]) -> str:
    sharing = [one for one in patches if f"+++ b/{hunk.file}\n" in one.diff]
    for group in [*([one] for one in sharing), sharing]:
        if hunk.changed and hunk.changed <= changed_lines("".join(one.diff for one in group)):
            names = [one.name for one in group if hunk.changed & changed_lines(one.diff)]
            return f"{' and '.join(names)}, which makes the same change"
    return ""


def _same_fix(
    unknown: Sequence[Hunk], hunks: Sequence[Hunk], bases: own.Changes, edited: own.Changes, series: Series
) -> dict[Hunk, str]:
    """Finds each hunk without which the edited tree fails a case of a patch, on one API or more."""
    unknown = [hunk for hunk in unknown if _TRIED_BY_CASES.fullmatch(hunk.file) and not hunk.only_imports]
    if not unknown:
        return {}
    with case_runner(series.version, scope_of(series)) as runner, step("Run the patches' cases on the edits"):
        if not (harness := runner.harness):
            warn(f"the edits are compared only as text: {runner.obstacle and runner.obstacle.message}")
            return {}
        cases = load_cases(runner.scope.model_copy(update={"probes": []}))
        owners = {
            case: patch.name for patch in map(Patch.read, series.patches) for case in patch.field("Cases")
        }

        def passing(overlay: Path, among: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
            return [
                (name, api)
                for name, api in among
                if not first_fault(
                    harness, overlay, cases[name], runner.scope.model_copy(update={"apis": [api]})
                )
            ]

        modules = {name: text for name, text in patched_files(series).items() if "/sglrig_chat/" in name}
        files = modules | {name: text for name, text in edited.items() if _TRIED_BY_CASES.fullmatch(name)}
        every = list(product(owners.keys() & cases.keys(), runner.scope.apis))
        on_stock = passing(harness.stock, every)
        fixed = passing(harness.overlay_of(files), [one for one in every if one not in on_stock])
        covers = {}
        for hunk in unknown if fixed else ():
            rest = [one for one in hunks if one.file == hunk.file and one != hunk]
            still = passing(
                harness.overlay_of(files | {hunk.file: with_hunks(hunk.file, bases[hunk.file], rest)}), fixed
            )
            if lost := sorted({name for name, api in fixed if (name, api) not in still}):
                names = " and ".join(sorted({owners[name] for name in lost}))
                covers[hunk] = f"{names}, which fixes the same cases: {', '.join(lost)}"
        return covers


def _sorted_out(
    hunks: Sequence[Hunk], covers: dict[Hunk, str], base: bytes | None, after_series: bytes | None
) -> dict[str, str]:
    """Reports on one file's hunks. Returns each folder's diff, where the top one applies after the series."""
    places: dict[str, list[Hunk]] = {"": [], COVERED: [], CONFLICTS: []}
    result, proper = after_series, [hunk for hunk in hunks if not hunk.only_imports]
    if proper and all(hunk in covers for hunk in proper):
        covers = dict.fromkeys(hunks, "the same, since it holds only their imports") | covers
    for hunk in hunks:
        if hunk in covers:
            place, verdict = COVERED, f"covered by {covers[hunk]}"
        else:
            wanted = with_hunks(hunk.file, base, [*places[""], hunk])
            merged = wanted if base == after_series else merged_bytes(after_series, base, wanted)
            if merged is None and base != after_series:
                place, verdict = CONFLICTS, "not covered, and it conflicts with the series"
            else:
                place, verdict, result = "", "not covered", merged
        places[place].append(hunk)
        say(f"    from line {hunk.line}: {verdict}")
    return {
        place: joined(chosen) if place else diff_of(chosen[0].file, after_series, result)
        for place, chosen in places.items()
        if chosen
    }
