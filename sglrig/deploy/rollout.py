"""Puts a built release in service: switch, verify and record, or else go back."""

from collections.abc import Collection, Mapping

from sglrig.console import note
from sglrig.deploy import guard
from sglrig.deploy.change import Change, change_to, taken_over
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.jobs import Job
from sglrig.deploy.kernels import prove_live, report_tuning, reports_on, tuning
from sglrig.deploy.readiness import check_monitors, look, route, stop_if_any_died, wait_until_ready
from sglrig.deploy.rolling import rolling_order
from sglrig.deploy.state import Release, Replaced, State, stored_state
from sglrig.deploy.switch import prune, record, switch, switch_back
from sglrig.errors import Failed, Problem
from sglrig.host import layout
from sglrig.host.connection import LeaseLost
from sglrig.host.facts import Facts, ask, units_question
from sglrig.plan import Plan
from sglrig.plan.model import MAIN
from sglrig.processes import Interrupted
from sglrig.verify.gate import pass_gate
from sglrig.verify.target import plans_target


def roll_out(
    fleet: Fleet, release: Release, facts: Mapping[str, Facts], rebuilt: Collection[str] = ()
) -> bool:
    """False if the hosts were as they should be already. `rebuilt` machines restart all their services."""
    before, taken = stored_state(facts[MAIN]), taken_over(release.plan.replaces, facts[MAIN])
    during, old, tools = before.replacing(taken | before.replaced), before.release, _tools(fleet, release)
    way = _way_back(during, taken, facts[MAIN])
    has_a_way_back = bool(way.give) or (old is not None and old.id != release.id)
    if during != before:
        record(fleet.main, during, f"Note how to give back {', '.join(taken)}")
    if has_a_way_back:
        guard.arm(fleet, tools, release.plan.machines, way)
    try:
        changed = _move(fleet, old, release, taken, rebuilt)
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


def _tools(fleet: Fleet, release: Release) -> Plan:
    """A stored release may be older than the helpers, so this sglrig's run in that release's runtime."""
    return release.plan.model_copy(update={"onhost": fleet.plan.onhost})


def _way_back(during: State, taken: dict[str, Replaced], facts: Facts) -> guard.WayBack:
    old = during.release
    if old is None:  # even the units that an unfinished deploy took are given back
        return guard.WayBack(None, during.replaced, start=False)
    # Whoever stopped the old release may have started the replaced units on its cards.
    ran = any(
        facts.installed[one.unit].meant_to_run for one in old.plan.services if one.unit in facts.installed
    )
    return guard.WayBack(old, taken, start=ran or not taken)


def _move(
    fleet: Fleet,
    old: Release | None,
    new: Release,
    take: Mapping[str, Replaced],
    rebuilt: Collection[str] = (),
) -> bool:
    rolled = not (take or rebuilt) and _roll(fleet, old, new)
    changed = False
    for machine in new.plan.machines:
        taking = take if machine == MAIN else {}
        facts = ask(fleet[machine], units=units_question(taking))
        change = change_to(new.units_on(machine), facts, take=taking, stop_all=machine in rebuilt)
        _switch_and_tune(
            fleet, new.plan, machine, change, f"Switch the services {machine and f'on {machine}'}"
        )
        changed |= bool(change)
    return rolled or changed


def _roll(fleet: Fleet, old: Release | None, new: Release) -> bool:
    if not rolling_order(old, new, [worker.unit for worker in new.plan.workers]):
        return False
    assert old
    facts = {machine: ask(fleet[machine], units=units_question([])) for machine in new.plan.machines}
    router = facts[MAIN].installed.get(new.plan.router.unit)
    if not (router and router.running):
        return False
    now = {name: unit for one in facts.values() for name, unit in one.installed.items()}
    changing = [
        one.unit for one in new.plan.workers if one.unit in now and now[one.unit].text != new.text_of(one)
    ]
    # The router changes last, so the one that runs may be either release's.
    serving = _tools(fleet, new if router.text == new.text_of(new.plan.router) else old)
    serving = serving.model_copy(update={"runtime": new.plan.runtime})
    # One that is down goes first: with it still down, the next could be the last that serves.
    order = sorted(rolling_order(old, new, changing), key=lambda worker: now[worker.unit].running)
    for worker in order:
        route(fleet, serving, "withdraw", [worker])
        change = Change(
            stop=[worker.unit],
            write={str(layout.UNITS / worker.unit): new.text_of(worker)},
            start=[worker.unit],
        )
        _switch_and_tune(fleet, new.plan, worker.machine, change, f"Drain and replace {worker.name}")
        wait_until_ready(fleet, [worker])
        route(fleet, serving, "admit", [worker])
    return bool(order)


def _switch_and_tune(fleet: Fleet, plan: Plan, machine: str, change: Change, title: str) -> None:
    tuner = tuning(plan, change.start)
    switch(fleet[machine], change, title.strip(), tuner)
    if tuner:
        report_tuning(fleet[machine], tuner)


def between_stop_and_start(fleet: Fleet, plan: Plan, machine: str, job: Job, title: str) -> None:
    units = [worker.unit for worker in plan.on(machine).workers]
    switch(fleet[machine], Change(stop=units, start=units), title, job)
    verify_serving(fleet, plan, plan, quiet=True)


def verify_serving(fleet: Fleet, plan: Plan, tools: Plan, quiet: bool = False) -> None:
    ready = wait_until_ready(fleet, plan.services)
    try:
        if tools.onhost:
            route(fleet, tools, "admit", plan.workers)
        with plans_target(plan, fleet) as target:
            pass_gate(target, quiet)
    except Failed:
        stop_if_any_died(fleet, plan.services, ready, look(fleet, plan.services))
        raise
    check_monitors(fleet, plan)
    if plan.kernels != "stock":
        note(f"Kernels: {prove_live(plan, reports_on(fleet, plan))}")


def _go_back(
    fleet: Fleet, failed: Release, way: guard.WayBack, during: State, after: State, verify: bool
) -> list[Problem]:
    """Returns how it went. If this fails too, the guard is still armed, and tries once more."""
    old, tools = way.release, _tools(fleet, failed)
    try:
        if old and way.start and verify and not way.give:
            _roll(fleet, failed, old)
        for machine in failed.plan.machines:
            units = old.units_on(machine) if old else {}
            switch_back(fleet[machine], units, way.give if machine == MAIN else {}, way.start)
        guard.disarm(fleet, tools, failed.plan.machines)
        if after != during:
            record(fleet.main, after, "Record that")
        if old and way.start and verify:
            verify_serving(fleet, old.plan, _tools(fleet, old), quiet=True)
    except Failed as error:
        return [Problem("the deploy failed, and so did going back"), *error.problems]
    if old is None:
        return [Problem("the deploy failed, and its services were removed")]
    how = "stopped, as it was" if not way.start else "verified" if verify else "starting"
    return [Problem(f"the deploy failed, and release {old.id} is back ({how})")]
