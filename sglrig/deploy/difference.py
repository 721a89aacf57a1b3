"""`deploy --check`: what a deploy would change."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path

from sglrig.deploy.build import unbuilt
from sglrig.deploy.change import change_to, taken_over
from sglrig.deploy.rolling import rolling_order
from sglrig.deploy.state import Release, stored_state
from sglrig.host import weights
from sglrig.host.facts import Facts
from sglrig.plan.model import MAIN


def difference(release: Release, facts: Mapping[str, Facts]) -> Iterator[str]:
    old = stored_state(facts[MAIN]).release
    for machine, found in facts.items():
        plan, units = release.plan.on(machine), release.units_on(machine)
        taken = taken_over(plan.replaces, found)
        change = change_to(units, found, take=taken)
        rolled = [] if taken else [one.unit for one in rolling_order(old, release, change.stop)]
        steps = {
            "install": found.missing_packages,
            "build": unbuilt(plan, found),
            "download": weights.absent(found),
            "read in place": [cached.elsewhere for cached in weights.to_link(found).values()],
            "replace one at a time": rolled,
            "restart": [name for name in change.stop if name in change.start and name not in rolled],
            "start": [name for name in change.start if name not in change.stop],
            "stop": [name for name in change.stop if name not in units],
        }
        for path, text in change.write.items():
            if was := found.installed.get(Path(path).name):
                yield from difflib.unified_diff(
                    was.text.splitlines(), text.splitlines(), path, path, lineterm="", n=2
                )
        yield from (f"{plan.ssh} would {what}: {' '.join(names)}" for what, names in steps.items() if names)
    for machine in old.plan.machines.keys() - facts.keys() if old else ():
        yield f"{machine} would stop: all its services"
