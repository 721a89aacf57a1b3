"""Puts a list of steps into words, for `deploy --check` and for the start of a deploy."""

import difflib
from collections.abc import Iterator
from pathlib import Path

from sglrig.agent import unit_facts
from sglrig.agent.messages import Deregister, Install, Start, Step, Stop
from sglrig.agent.probe.facts import Facts
from sglrig.agent.unit_files import without_values


def diffs(todo: list[Step], have: dict[str, Facts]) -> Iterator[str]:
    for step in todo:
        for path, text in step.write.items() if isinstance(step, Install) else ():
            if was := have[step.machine].installed.get(Path(path).name):
                before, after = map(_shown, (was.text, text))
                yield from difflib.unified_diff(before, after, path, path, lineterm="", n=2)


def _shown(text: str) -> list[str]:
    return [line for line in without_values(text).splitlines() if not line.startswith(unit_facts.KEY)]


def numbered(todo: list[Step], main: str) -> Iterator[str]:
    for number, step in enumerate(todo, start=1):
        yield f"{number:>2}. {step.machine or main} would {step}"


def restarts(todo: list[Step], main: str) -> Iterator[str]:
    """Names each unit that restarts, says why, and says whether requests fail meanwhile."""
    stops = [step for step in todo if isinstance(step, Stop)]
    started = {(step.machine, unit) for step in todo if isinstance(step, Start) for unit in step.units}
    rolled = {f"sglrig-{step.worker.name}.service" for step in todo if isinstance(step, Deregister)}
    for machine in dict.fromkeys(step.machine for step in stops):
        own = [step for step in stops if step.machine == machine]
        again = {unit: why for step in own for unit, why in step.units.items() if (machine, unit) in started}
        for how, is_rolled in (("replace one at a time", True), ("restart", False)):
            if units := [unit for unit in again if (unit in rolled) == is_rolled]:
                yield f"{machine or main} would {how}: {' '.join(units)}"
                yield from (f"  {unit}: {again[unit]}" for unit in units)
    if any(step.outage for step in stops):
        yield "This is an outage: requests wait for the new services, and fail if router.hold runs out."
