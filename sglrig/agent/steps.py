"""Turns what the machines have, and what they should have, into an ordered list of steps.

This is a pure function. Order, draining, rolling and which workers may share a KV cache are decided here
and nowhere else. Running it again after any interruption gives the steps that are left.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import (
    ArmRollback,
    Commit,
    Delete,
    Deregister,
    Desired,
    Goal,
    Install,
    ListedWorker,
    Register,
    RunJob,
    SetKey,
    SmokeTest,
    Start,
    Step,
    Stop,
    WaitReady,
)
from sglrig.agent.probe.facts import Facts
from sglrig.agent.unit_facts import UnitFacts, facts_of, restart_reason

_ROUTER_AND_CANARY = (layout.ROUTER_SOCKET, layout.ROUTER_UNIT, layout.CANARY_TIMER, layout.CANARY_UNIT)


@dataclass(frozen=True)
class _WorkerUnit:
    machine: str
    text: str
    facts: UnitFacts
    worker: ListedWorker

    @property
    def pool(self) -> tuple[str, str]:
        """Returns what it has in common with the workers that can serve in its place."""
        return self.facts.model, self.worker.role


def steps(have: dict[str, Facts], goal: Goal) -> list[Step]:
    stops = {machine: _stops(have[machine], want, goal) for machine, want in goal.machines.items()}
    rolled = rolling_order(have, goal)
    # A job of a change that was cut short may still hold a worker's cards.
    changes: list[Step] = [
        Stop(name, dict.fromkeys(have[name].jobs, "it was left behind")) for name in stops if have[name].jobs
    ]
    changes += [*_rolling_update(have, goal, stops, rolled), *_all_at_once(have, goal, stops, rolled)]
    restorable = any(want.units or want.give for want in goal.fallback.values())
    armed = list(dict.fromkeys(step.machine for step in changes if restorable))
    key = have[MAIN].key_digest
    set_key = [] if goal.key_digest in ("", key) else [SetKey(MAIN, replaces=bool(key))]
    return [
        *([] if key else set_key),
        *(ArmRollback(machine, goal.fallback[machine]) for machine in armed),
        *changes,
        *_verification(goal),
        *([] if goal.trial else _commits(have, goal, armed)),
        *(set_key if key else []),  # a deploy that fails must not lock the clients out
        *_deletions(have, goal),
    ]


def _stops(have: Facts, want: Desired, goal: Goal) -> dict[str, str]:
    """Returns the units to stop, with the reason for each."""
    reasons = {}
    for name, unit in sorted(have.installed.items()):
        if name not in want.units:
            reasons[name] = "it leaves"
        elif name not in _running(want):
            reasons[name] = "it is to stay stopped" if unit.meant_to_run or unit.queued else ""
        elif name in goal.restart:
            why = "a job needs its cards" if name in goal.jobs else "you asked for it"
            reasons[name] = "its runtime was deleted" if unit.orphaned else why
        elif name != layout.TARGET:  # stopping it would stop every service
            reasons[name] = restart_reason(unit.started_from or unit.text, want.units[name])
    reasons.update({name: "it is replaced" for name in want.take if have.units[name].meant_to_run})
    return {name: reason for name, reason in reasons.items() if reason}


def _running(want: Desired) -> list[str]:
    """Returns the units that are to run. A stopped host's monitors say that it was stopped on purpose."""
    return [name for name in want.units if want.start or (name in layout.MONITOR_UNITS and not want.enabled)]


def rolling_order(have: dict[str, Facts], goal: Goal) -> list[str]:
    """Returns the worker units to bring up one at a time, while the others of their role serve."""
    old, new = _old_workers(have), _new_workers(goal)
    staying = [
        name
        for name in new
        if name in old and (old[name].machine, old[name].worker) == (new[name].machine, new[name].worker)
    ]
    stops = {name for machine, want in goal.machines.items() for name in _stops(have[machine], want, goal)}
    router = have[MAIN].installed.get(layout.ROUTER_UNIT)
    if not (goal.rolling and router and router.running) or stops & set(goal.machines[MAIN].take):
        return []
    if not all(_can_mix(old[name], new[name]) for name in staying):
        return []
    # The router restarts last, and a worker that cannot open its envelopes would take them for prompts.
    next_router = facts_of(goal.machines[MAIN].units.get(layout.ROUTER_UNIT, ""))
    if _running_router(have).sends_envelopes > next_router.sends_envelopes:
        return []

    def can_roll(name: str) -> bool:
        own = new[name]
        others = [old[one] for one in old if one != name]
        takes_cards = any(
            one.machine == own.machine and {*one.facts.cards} & {*own.facts.cards} for one in others
        )
        return sum(new[one].pool == own.pool for one in staying) > 1 and not takes_cards

    replaced = [name for name in staying if name in stops and can_roll(name)]
    # Those that are down go first, changed or not: otherwise the next could be the last that serves.
    down = [one for one in staying if can_roll(one) and not have[old[one].machine].units[one].running]
    return list(dict.fromkeys([*down, *replaced])) if replaced else []


def _can_mix(old: _WorkerUnit, new: _WorkerUnit) -> bool:
    """Whether a worker in its new form can serve beside the others in their old one."""
    return old.pool == new.pool and (new.worker.role == "both" or old.facts.kv_format == new.facts.kv_format)


def _rolling_update(
    have: dict[str, Facts], goal: Goal, stops: dict[str, dict[str, str]], order: list[str]
) -> Iterator[Step]:
    workers = _new_workers(goal)
    for name in order:
        machine, worker = workers[name].machine, workers[name].worker
        router = _running_router(have).router_url
        if name in stops[machine]:
            yield Deregister(MAIN, router, worker)
            yield Stop(machine, {name: stops[machine][name]})
        if have[machine].units[name].text != workers[name].text:
            yield Install(machine, {str(layout.UNITS / name): workers[name].text})
        yield from _start(machine, [name], goal)
        yield WaitReady(MAIN, [worker.name])
        yield Register(MAIN, router, [worker])


def _all_at_once(
    have: dict[str, Facts], goal: Goal, stops: dict[str, dict[str, str]], rolled: list[str]
) -> Iterator[Step]:
    """Stops on every machine before any starts, so that an old worker never meets a new one."""
    left = {
        machine: {name: why for name, why in own.items() if name not in rolled}
        for machine, own in stops.items()
    }
    essential = _essential(have, goal, {name for own in left.values() for name in own})
    # A connection that waits in its socket starts the router again at once, so its new text goes first.
    socket = have[MAIN].installed.get(layout.ROUTER_SOCKET)
    is_held = socket and socket.running and layout.ROUTER_SOCKET not in left[MAIN]
    later = {name: why for name, why in left[MAIN].items() if is_held and name == layout.ROUTER_UNIT}
    if later and goal.rolling and have[MAIN].units[layout.ROUTER_UNIT].running:
        yield from _deregistrations(have, goal, essential)
    # The workers stay until the router has drained, since a request in it may not have reached them yet.
    first = {
        name: why
        for name, why in left[MAIN].items()
        if name in _ROUTER_AND_CANARY and not goal.machines[MAIN].enabled
    }
    if first:
        yield Stop(MAIN, first, outage=bool(essential & set(first)), following=list(left[MAIN]))
    for machine, own in left.items():
        if now := {name: why for name, why in own.items() if name not in {*later, *first}}:
            yield Stop(machine, now, outage=bool(essential & set(now)))
    for machine, want in goal.machines.items():
        install = _install(machine, have[machine], want, rolled)
        if install.write or install.delete or install.link:
            yield install
    starts = {
        machine: _to_start(have[machine], want, left[machine], rolled)
        for machine, want in goal.machines.items()
    }
    if later and _can_hold_requests(have, goal) and essential - set(later):
        # The router holds the requests until the workers are back, and would drop them if it stopped first.
        for machine, units in starts.items():
            yield from _start(machine, [name for name in units if name not in later], goal)
        workers = [one.worker for one in _new_workers(goal).values()]
        yield WaitReady(MAIN, [one.name for one in workers])
        yield Register(MAIN, _running_router(have).router_url, workers)
        starts = {MAIN: [name for name in starts[MAIN] if name in later]}
    if later:
        yield Stop(MAIN, later)
    for machine, units in starts.items():
        yield from _start(machine, units, goal)


def _to_start(have: Facts, want: Desired, stopping: dict[str, str], rolled: list[str]) -> list[str]:
    stopped = want.units if layout.TARGET in stopping else stopping  # it takes all with it
    alive = {name for name, unit in have.units.items() if unit.alive} - set(stopped)
    wanted = [name for name in _running(want) if name != layout.CANARY_UNIT]
    wanted += [name for name, was in want.give.items() if was.active and have.units[name].load == "loaded"]
    return [name for name in wanted if name not in {*alive, *rolled}]


def _can_hold_requests(have: dict[str, Facts], goal: Goal) -> bool:
    """Whether the running router holds requests in an outage, and can send them to the new workers."""
    if not (
        goal.rolling and have[MAIN].units[layout.ROUTER_UNIT].running and _running_router(have).holds_requests
    ):
        return False
    old, new = (
        {name: (one.worker, one.pool) for name, one in each.items()}
        for each in (_old_workers(have), _new_workers(goal))
    )
    next_router = facts_of(goal.machines[MAIN].units[layout.ROUTER_UNIT])
    return old == new and _running_router(have).sends_envelopes == next_router.sends_envelopes


def _deregistrations(have: dict[str, Facts], goal: Goal, essential: set[str]) -> Iterator[Step]:
    """Takes the workers that leave out of the router, which serves on while they drain."""
    staying = _new_workers(goal)
    for name, one in _old_workers(have).items():
        if name not in staying and name not in essential:
            yield Deregister(MAIN, _running_router(have).router_url, one.worker)


def _essential(have: dict[str, Facts], goal: Goal, stopping: set[str]) -> set[str]:
    """Returns the running units whose stop makes requests fail."""
    running = {name for one in have.values() for name, unit in one.units.items() if unit.running}
    pools = {name: one.pool for name, one in _old_workers(have).items() if name in running}
    remaining = {pool for name, pool in pools.items() if name not in stopping}
    last = {name for name, pool in pools.items() if pool not in remaining}
    return running & {layout.ROUTER_UNIT, *goal.machines[MAIN].take, *last}


def _install(machine: str, have: Facts, want: Desired, rolled: list[str]) -> Install:
    """Works out the files and links to write and delete.

    Others' units are disabled link by link: `systemctl disable` would delete a linked unit file too.
    """
    texts = {name: unit.text for name, unit in have.installed.items()}
    leaving = sorted(set(texts) - set(want.units))
    at_boot = [layout.TARGET] if want.units and want.enabled else _running(want)
    links = {str(layout.AT_BOOT / name): str(layout.UNITS / name) for name in at_boot}
    disabled = [
        name for name in (layout.TARGET, *layout.MONITOR_UNITS) if name in texts and name not in at_boot
    ]
    for name, was in want.give.items():
        links.update(was.links if have.units[name].load == "loaded" else {})
    linked = {path for unit in have.units.values() for path in unit.links}
    return Install(
        machine,
        write={
            str(layout.UNITS / name): text
            for name, text in want.units.items()
            if text != texts.get(name) and name not in rolled
        },
        delete=[
            *(
                path
                for name in dict.fromkeys([*leaving, *want.take, *disabled])
                for path in have.units[name].links
            ),
            *(str(layout.UNITS / name) for name in leaving),
        ],
        link={path: to for path, to in links.items() if path not in linked},
    )


def _start(machine: str, units: list[str], goal: Goal) -> list[Step]:
    jobs: dict[str, Step] = {}
    for job in (job for name in units for job in goal.jobs.get(name, ())):
        jobs.setdefault(job.purpose or job.unit, RunJob(machine, job))
    return [*jobs.values(), Start(machine, units)] if units else []


def _verification(goal: Goal) -> list[Step]:
    main = goal.machines[MAIN]
    if not (goal.verify and main.units and main.start):
        return []
    workers = [one.worker for one in _new_workers(goal).values()]
    return [
        WaitReady(MAIN, [*(worker.name for worker in workers), "router"]),
        Register(MAIN, facts_of(main.units[layout.ROUTER_UNIT]).router_url, workers),
        SmokeTest(MAIN),
    ]


def _commits(have: dict[str, Facts], goal: Goal, armed: list[str]) -> Iterator[Step]:
    """Yields each machine's commit.

    The main machine is last, so its state never names a release that another could still roll back.
    """
    for machine in reversed(goal.machines):
        state = goal.machines[machine].state
        state = None if state == have[machine].state else state
        if state is not None or machine in armed or have[machine].pending:
            yield Commit(machine, state)


def _deletions(have: dict[str, Facts], goal: Goal) -> Iterator[Step]:
    for machine in reversed(goal.machines):
        paths = have[machine].stored
        if goal.purge:
            paths = [str(path) for path in layout.OWNED if str(path) in paths]
        elif goal.keep is not None and goal.machines[machine].units:
            paths = [
                one for one in paths if Path(one) not in layout.OWNED and Path(one).name not in goal.keep
            ]
        else:
            continue
        if paths:
            yield Delete(machine, paths)


def _running_router(have: dict[str, Facts]) -> UnitFacts:
    router = have[MAIN].units[layout.ROUTER_UNIT]
    return facts_of(router.started_from or router.text)


def _old_workers(have: dict[str, Facts]) -> dict[str, _WorkerUnit]:
    return _workers(
        {machine: {name: unit.text for name, unit in one.installed.items()} for machine, one in have.items()}
    )


def _new_workers(goal: Goal) -> dict[str, _WorkerUnit]:
    return _workers({machine: want.units for machine, want in goal.machines.items()})


def _workers(texts: dict[str, dict[str, str]]) -> dict[str, _WorkerUnit]:
    found = {}
    for machine, units in texts.items():
        for name, text in units.items():
            if worker := facts_of(text).worker:
                found[name] = _WorkerUnit(machine, text, facts_of(text), worker)
    return found
