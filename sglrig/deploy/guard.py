"""Leaves the way back with each machine before a switch. See onhost/sglrig_onhost/guard.py."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sglrig.deploy.fleet import Fleet
from sglrig.deploy.state import Release, Replaced
from sglrig.deploy.units import helper
from sglrig.host import layout
from sglrig.plan import Plan
from sglrig.plan.model import MAIN


@dataclass(frozen=True)
class WayBack:
    release: Release | None
    give: Mapping[str, Replaced]  # others' units
    start: bool


def arm(fleet: Fleet, tools: Plan, machines: Iterable[str], way: WayBack) -> None:
    for machine in machines:
        pending = {
            "mark": layout.MARK,
            "units": way.release.units_on(machine) if way.release else {},
            "give": {name: was.model_dump() for name, was in way.give.items() if machine == MAIN},
            "start": way.start,
        }
        fleet[machine].output(helper(tools, "guard", "arm"), json.dumps(pending))


def disarm(fleet: Fleet, tools: Plan, machines: Iterable[str]) -> None:
    for machine in machines:
        fleet[machine].output(helper(tools, "guard", "disarm"))
