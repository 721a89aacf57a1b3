"""Moves the hosts from one release's units to another's, a worker at a time where that can be done."""

from collections.abc import Collection, Mapping

from sglrig.deploy.change import Change, change_to
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.kernels import report_tuning, tuning
from sglrig.deploy.readiness import route, wait_until_ready
from sglrig.deploy.rolling import rolling_order
from sglrig.deploy.state import Release, Replaced
from sglrig.deploy.switch import switch
from sglrig.host import layout
from sglrig.host.facts import ask, units_question
from sglrig.plan import Plan
from sglrig.plan.model import MAIN


def tools_for(fleet: Fleet, release: Release) -> Plan:
    """A stored release may be older than the helpers, so this sglrig's run in that release's runtime."""
    return release.plan.model_copy(update={"onhost": fleet.plan.onhost})


def move(
    fleet: Fleet,
    old: Release | None,
    new: Release,
    take: Mapping[str, Replaced],
    rebuilt: Collection[str] = (),
) -> bool:
    rolled = not (take or rebuilt) and roll(fleet, old, new)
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


def roll(fleet: Fleet, old: Release | None, new: Release) -> bool:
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
    routing = new if router.text == new.text_of(new.plan.router) else old
    serving = tools_for(fleet, routing).in_runtime(new.plan.runtime)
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
