"""Puts a built release in service: switch, verify and record, or else go back."""

from collections.abc import Collection, Mapping

from sglrig.console import note
from sglrig.deploy import guard
from sglrig.deploy.change import Change, taken_over
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.jobs import Job
from sglrig.deploy.moving import move, roll, tools_for
from sglrig.deploy.serving import verify_serving
from sglrig.deploy.state import Release, Replaced, State, stored_state
from sglrig.deploy.switch import prune, record, switch, switch_back
from sglrig.errors import Failed, Problem
from sglrig.host.connection import LeaseLost
from sglrig.host.facts import Facts
from sglrig.plan import Plan
from sglrig.plan.model import MAIN
from sglrig.processes import Interrupted


def roll_out(
    fleet: Fleet, release: Release, facts: Mapping[str, Facts], rebuilt: Collection[str] = ()
) -> bool:
    """False if the hosts were as they should be already. `rebuilt` machines restart all their services."""
    before, taken = stored_state(facts[MAIN]), taken_over(release.plan.replaces, facts[MAIN])
    during, old, tools = before.replacing(taken | before.replaced), before.release, tools_for(fleet, release)
    way = _way_back(during, taken, facts[MAIN])
    has_a_way_back = bool(way.give) or (old is not None and old.id != release.id)
    if during != before:
        record(fleet.main, during, f"Note how to give back {', '.join(taken)}")
    if has_a_way_back:
        guard.arm(fleet, tools, release.plan.machines, way)
    try:
        changed = move(fleet, old, release, taken, rebuilt)
        verify_serving(fleet, release.plan, tools)
    except LeaseLost:
        raise
    except (Failed, Interrupted, KeyboardInterrupt) as error:
        if old and not has_a_way_back:
            raise
        failure = error if isinstance(error, Failed) else None
        note(f"Going back: {failure.problems[0].message if failure else 'interrupted'}")
        outcome = _go_back(fleet, release, way, during, before if old else State(), verify=bool(failure))
        if failure:
            failure.problems += outcome
        else:
            note("\n".join(map(str, outcome)))
        raise
    guard.disarm(fleet, tools, release.plan.machines)
    # Until now, a machine that leaves was part of the way back.
    for machine in old.plan.machines.keys() - release.plan.machines.keys() if old else ():
        switch_back(fleet[machine], {}, {})
    after = during.serving(release)
    if after != during:
        record(fleet.main, after, "Record the release")
        for machine in release.plan.machines:
            prune(fleet[machine], after)
    return changed or after != before


def _way_back(during: State, taken: dict[str, Replaced], facts: Facts) -> guard.WayBack:
    old = during.release
    if old is None:  # even the units that an unfinished deploy took are given back
        return guard.WayBack(None, during.replaced, start=False)
    # Whoever stopped the old release may have started the replaced units on its cards.
    ran = any(
        facts.installed[one.unit].meant_to_run for one in old.plan.services if one.unit in facts.installed
    )
    return guard.WayBack(old, taken, start=ran or not taken)


def between_stop_and_start(fleet: Fleet, plan: Plan, machine: str, job: Job, title: str) -> None:
    units = [worker.unit for worker in plan.on(machine).workers]
    switch(fleet[machine], Change(stop=units, start=units), title, job)
    verify_serving(fleet, plan, plan, quiet=True)


def _go_back(
    fleet: Fleet, failed: Release, way: guard.WayBack, during: State, after: State, verify: bool
) -> list[Problem]:
    """Returns how it went. If this fails too, the guard is still armed, and tries once more."""
    old, tools = way.release, tools_for(fleet, failed)
    try:
        if old and way.start and verify and not way.give:
            roll(fleet, failed, old)
        for machine in failed.plan.machines:
            units = old.units_on(machine) if old else {}
            switch_back(fleet[machine], units, way.give if machine == MAIN else {}, way.start)
        guard.disarm(fleet, tools, failed.plan.machines)
        if after != during:
            record(fleet.main, after, "Record that")
        if old and way.start and verify:
            verify_serving(fleet, old.plan, tools_for(fleet, old), quiet=True)
    except Failed as error:
        return [Problem("the deploy failed, and so did going back"), *error.problems]
    if old is None:
        return [Problem("the deploy failed, and its services were removed")]
    how = "stopped, as it was" if not way.start else "verified" if verify else "starting"
    return [Problem(f"the deploy failed, and release {old.id} is back ({how})")]
