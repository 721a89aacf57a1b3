"""The functions of earlier releases that have no namesake today, in terms of the steps and the executor."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sglrig.agent import layout, registration, secrets, systemd
from sglrig.agent import steps as planner
from sglrig.agent.executor import execute
from sglrig.agent.hooks.stages import RANKS_WAIT, STALLED
from sglrig.agent.hooks.stages import Start as Starting
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import (
    ArmRollback,
    Commit,
    Delete,
    Deregister,
    Desired,
    Goal,
    Install,
    Job,
    Machine,
    Register,
    Replaced,
    RunJob,
    SmokeTest,
    Start,
    Step,
    Stop,
    WaitReady,
    Worker,
)
from sglrig.agent.probe import facts as probed
from sglrig.agent.probe.facts import Facts
from sglrig.agent.protocol import ENDPOINTS
from sglrig.console import note
from sglrig.deploy import preview
from sglrig.deploy.commands import put_in_service, run_on_free_cards
from sglrig.deploy.goals import Situation, release_goal
from sglrig.deploy.host import RemoteHost, apply_on
from sglrig.deploy.state import Release, State, parse_state
from sglrig.deploy.tuning import tuning_jobs
from sglrig.plan import Plan, Service
from sglrig.plan.ports import Block
from sglrig.remote.agent import Agent
from sglrig.remote.connection import Connection
from sglrig.remote.fleet import Fleet
from sglrig.remote.journal import journal_tail
from sglrig.startup.causes import causes_in
from sglrig.verify.key import api_key

__all__ = [
    "MEMORY_TOLERANCE",
    "NOBODY",
    "USABLE_MEMORY",
    "Change",
    "Unit",
    "WayBack",
    "arm",
    "ask",
    "ask_through",
    "between_stop_and_start",
    "change_to",
    "described",
    "difference",
    "disarm",
    "hang",
    "listed",
    "move",
    "prune",
    "record",
    "report_tuning",
    "roll",
    "roll_out",
    "rolling_order",
    "route",
    "store_key",
    "stored_state",
    "switch",
    "switch_back",
    "taken_over",
    "tools_for",
    "tuning",
    "units_question",
    "verify_serving",
]

MEMORY_TOLERANCE, NOBODY, USABLE_MEMORY = 0.9, 65534, 0.9
_SYSTEMDS_NAMES = {
    "LoadState": "load",
    "ActiveState": "active",
    "SubState": "sub",
    "UnitFileState": "file_state",
    "InvocationID": "invocation",
    "NRestarts": "restarts",
    "Job": "job",
}

# The facts were pydantic models.
for _kind in filter(dataclasses.is_dataclass, [*vars(probed).values(), Replaced]):
    _kind.model_dump = dataclasses.asdict  # type: ignore[attr-defined]
    _kind.model_copy = lambda self, update=None: dataclasses.replace(self, **update or {})  # type: ignore[attr-defined]


def Unit(**fields: Any) -> probed.Unit:
    return probed.Unit(**{_SYSTEMDS_NAMES.get(name, name): value for name, value in fields.items()})


def ask_through(
    connection: Connection,
    questions: dict[str, list[Any]],
    launcher: Callable[[list[str]], list[str]] | None,
    seconds: float = 120,
) -> Facts:
    """Drops the arguments that the probe now knows by itself."""
    own = {
        name: words[: len(inspect.signature(ENDPOINTS[name]).parameters)] for name, words in questions.items()
    }
    return Agent(connection, seconds, launcher).ask(own)


def ask(connection: Connection, **questions: list[Any]) -> Facts:
    return ask_through(connection, questions, None)


def units_question(names: Iterable[str]) -> list[Any]:
    return [list(names)]


def listed(folders: list[str]) -> list[str]:
    return [path.name for folder in folders for path in Path(folder).glob("[!.]*")]


def stored_state(facts: Facts) -> State:
    return parse_state(facts.files.get(str(layout.STATE)))


def hang(worker: Service, start: Starting) -> object:
    return causes_in(f"{STALLED} at {start.stage!r}: {RANKS_WAIT}", worker)[0]


@dataclass(frozen=True)
class Change:
    stop: list[str] = field(default_factory=list)
    delete: list[str] = field(default_factory=list)
    write: dict[str, str] = field(default_factory=dict)
    link: dict[str, str] = field(default_factory=dict)
    start: list[str] = field(default_factory=list)
    give_back: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class WayBack:
    release: Release | None
    give: Mapping[str, Replaced]
    start: bool


def taken_over(names: Collection[str], facts: Facts) -> dict[str, Replaced]:
    return Situation({MAIN: Machine(facts.units)}).taken(list(names))


def change_to(
    units: Mapping[str, str],
    facts: Facts,
    take: Mapping[str, Replaced] | None = None,
    give: Mapping[str, Replaced] | None = None,
    stop_all: bool = False,
    start: bool = True,
) -> Change:
    want, change = Desired(dict(units), start, list(take or {}), dict(give or {})), Change()
    for step in planner.steps(
        {MAIN: Machine(facts.units)}, Goal({MAIN: want}, restart=list(units) * stop_all)
    ):
        if isinstance(step, Stop):
            change.stop.extend(step.units)
        elif isinstance(step, Install):
            change = dataclasses.replace(change, delete=step.delete, write=step.write, link=step.link)
        elif isinstance(step, Start):
            for name in step.units:
                (change.give_back if name in want.give else change.start).append(name)
    return change


def switch(connection: Connection, change: Change, title: str, job: Job | None = None) -> None:
    todo: list[Step] = [Stop(MAIN, dict.fromkeys(change.stop, title))] * bool(change.stop)
    todo += [Install(MAIN, change.write, change.delete, change.link), *([RunJob(MAIN, job)] if job else [])]
    todo += [Start(MAIN, units) for units in (change.start, change.give_back) if units]
    for step in todo if change else ():
        apply_on(connection, step)


def switch_back(
    connection: Connection, units: Mapping[str, str], give: Mapping[str, Replaced], start: bool = True
) -> None:
    switch(connection, change_to(units, ask(connection, units=[list(give)]), give=give, start=start), "")


def record(connection: Connection, state: State, title: str) -> None:
    apply_on(connection, Commit(MAIN, state.text))


def prune(connection: Connection, state: State) -> None:
    stored = set(map(Path, Agent(connection).call(systemd.observe, []).stored)) - set(layout.OWNED)
    kept = [*state.runtimes, *state.files]
    apply_on(connection, Delete(MAIN, [str(path) for path in stored if path.name not in kept]))


def store_key(connection: Connection, plan: Plan) -> bool:
    has = Agent(connection).call(systemd.observe, []).key_digest
    if changes := plan.exposed and systemd.key_digest(api_key()) not in ("", has):
        Agent(connection).call(secrets.store_for_the_router, str(layout.API_KEY), api_key())
    return changes


def tuning(plan: Plan, starting: Sequence[str], again: bool = False) -> Job | None:
    return next((job for unit, (job,) in tuning_jobs(plan, again).items() if unit in starting), None)


def report_tuning(connection: Connection, job: Job) -> bool:
    said = journal_tail(connection, job.unit, lines=8)
    if not (finished := "Table complete: " in said):
        note(f"warning: the tuning did not finish\n{said}")
    return finished


def described(workers: Iterable[Service]) -> list[dict[str, Any]]:
    return [vars(Worker(one.name, one.role, one.url, Block(one.port).bootstrap)) for one in workers]


def route(fleet: Fleet, plan: Plan, action: str, workers: Sequence[Service]) -> None:
    for worker in (Worker(**one) for one in described(workers)):
        if action == "withdraw":
            Agent(fleet.main).call(registration.deregister, Deregister(MAIN, plan.router.url, worker))
        else:
            Agent(fleet.main).call(registration.register, Register(MAIN, plan.router.url, [worker]))


def _goal(release: Release, **how: Any) -> Goal:
    return Goal({name: Desired(release.units_on(name)) for name in release.plan.machines}, **how)


def rolling_order(old: Release | None, new: Release, changing: Collection[str]) -> list[Service]:
    have = {name: Machine() for name in new.plan.machines}
    for name in old.plan.machines if old else ():
        texts = old.units_on(name) if old else {}
        have[name] = Machine({unit: probed.Unit(active="active", text=text) for unit, text in texts.items()})
    order = planner.rolling_order(have, _goal(new, rolling=True, restart=list(changing)))
    return [worker for worker in new.plan.workers if worker.unit in order and worker.unit in changing]


def difference(release: Release, facts: Mapping[str, Facts]) -> Iterator[str]:
    now = Situation(
        {name: Machine(one.units, one.files.get(str(layout.STATE))) for name, one in facts.items()}
    )
    todo, ssh = planner.steps(now.machines, release_goal(now, release)), release.plan.ssh
    if any(step.changes for step in todo):
        yield from (
            *preview.diffs(todo, now.machines),
            *preview.numbered(todo, ssh),
            *preview.restarts(todo, ssh),
        )


def tools_for(_fleet: Fleet, release: Release) -> Plan:
    return release.plan


def _move(fleet: Fleet, new: Release, goal: Goal, only_rolling: bool = False) -> bool:
    host = RemoteHost(fleet, new.plan)
    have = host.observe(goal.machines[MAIN].take)
    todo = [step for step in planner.steps(have, goal) if not isinstance(step, Commit)]
    rolled = max((at + 1 for at, step in enumerate(todo) if isinstance(step, Register)), default=0)
    execute(host, todo := todo[:rolled] if only_rolling else todo)
    return bool(todo)


def move(
    fleet: Fleet,
    old: Release | None,
    new: Release,
    take: Mapping[str, Replaced],
    rebuilt: Collection[str] = (),
) -> bool:
    goal = _goal(new, rolling=bool(old), restart=[unit for name in rebuilt for unit in new.units_on(name)])
    goal.machines[MAIN].take = list(take)
    return _move(fleet, new, goal)


def roll(fleet: Fleet, old: Release | None, new: Release) -> bool:
    return _move(fleet, new, _goal(new, rolling=bool(old)), only_rolling=True)


def roll_out(
    fleet: Fleet, release: Release, facts: Mapping[str, Facts], rebuilt: Collection[str] = ()
) -> bool:
    return any(step.changes for step in put_in_service(fleet, release))


def between_stop_and_start(fleet: Fleet, plan: Plan, machine: str, job: Job, title: str) -> None:
    run_on_free_cards(
        fleet, plan, {one.unit: [dataclasses.replace(job, title=title)] for one in plan.on(machine).workers}
    )


def verify_serving(fleet: Fleet, plan: Plan, tools: Plan, quiet: bool = False) -> None:
    host = RemoteHost(fleet, plan, quiet)
    host.apply(WaitReady(MAIN, [service.name for service in plan.services]))
    route(fleet, plan, "admit", plan.workers)
    host.apply(SmokeTest(MAIN))


def arm(fleet: Fleet, tools: Plan, machines: Iterable[str], way: WayBack) -> None:
    for name in machines:
        units, give = (
            way.release.units_on(name) if way.release else {},
            dict(way.give) if name == MAIN else {},
        )
        apply_on(fleet[name], ArmRollback(name, Desired(units, way.start, give=give)))


def disarm(fleet: Fleet, tools: Plan, machines: Iterable[str]) -> None:
    for name in machines:
        apply_on(fleet[name], Commit(name, None))
