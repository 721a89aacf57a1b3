"""Prints how much hand work each SGLang release needs: `python -m benchmarks.upgrades [RELEASE...]`.

A release that has a series is reached without it, from the other series. Nothing is written to patches/.
"""

import argparse
import shutil
from collections import Counter

from sglrig.runtime.patching.series import load_series, versions
from sglrig.series.cases import load_cases
from sglrig.series.editing import carried_scope, case_runner, faults_of, scope_of
from sglrig.series.merging import CLEAN, CONFLICT, MERGED, UNNEEDED
from sglrig.series.origins import origins_of
from sglrig.series.rebase import merge_series, no_longer_needed, patches_of
from sglrig.series.repository import new_folder
from sglrig.series.workbench import Workbench

RELEASES = "0.5.14 0.5.15 0.5.15.post1 0.5.16 0.5.17 0.5.18 0.5.19 0.5.20 0.5.21 0.5.22 0.5.23 1.0.1"
COLUMNS = ("release", "from", CLEAN, MERGED, UNNEEDED, "conflicts", "cases passed")


def row(version: str, verbose: bool) -> list[object]:
    origin, *others = origins_of(version, [one for one in versions() if one != version])
    scope = scope_of(load_series(version)) if version in versions() else carried_scope(origin)
    with case_runner(version, scope) as trial:
        if trial.obstacle:
            raise SystemExit(str(trial.obstacle))
        patches, cases = patches_of(origin), list(load_cases(scope))
        bench = Workbench.create(new_folder(version), version, origin)
        try:
            lenders = {other: patches_of(other) for other in others}
            verdicts, _ = merge_series(bench, patches, no_longer_needed(patches, trial), lenders, trial)
            faults = faults_of(bench, trial, cases)
        finally:
            shutil.rmtree(bench.folder)
    for name, outcome in [*verdicts.items(), *faults.items()] if verbose else ():
        print(f"  {name}: {outcome}")
    counts = Counter(verdict.name for verdict in verdicts.values())
    title = f"{version}, without its series" if version in versions() else version
    tally = [counts[name] for name in (CLEAN, MERGED, UNNEEDED, CONFLICT)]
    return [title, origin, *tally, f"{len(cases) - len(faults)} of {len(cases)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=RELEASES.split())
    parser.add_argument("--verbose", action="store_true", help="also print each verdict and each fault")
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for version in options.releases:
        print(f"| {' | '.join(map(str, row(version, options.verbose)))} |", flush=True)


if __name__ == "__main__":
    main()
