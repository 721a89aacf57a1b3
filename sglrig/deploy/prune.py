"""`prune`: what takes up a host's disk, and deleting what no release needs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from sglrig import hints, launch
from sglrig.agent import layout
from sglrig.agent.executor import execute
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Delete
from sglrig.agent.probe import storage
from sglrig.agent.probe.storage import Stored
from sglrig.console import note, say, step
from sglrig.deploy.goals import Situation
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.transaction import look
from sglrig.plan import Plan
from sglrig.preflight.weights import hub_cache
from sglrig.remote.agent import Agent
from sglrig.remote.fleet import Fleet

_SECONDS = 900


@dataclass(frozen=True)
class Entry:
    machine: str
    stored: Stored
    used_by: list[str]

    @property
    def is_prunable(self) -> bool:
        return self.stored.own and not self.used_by


def prune(plan: Plan, yes: bool, as_json: bool = False) -> None:
    with Fleet(plan, lock=yes) as fleet:
        host = RemoteHost(fleet, plan, needs_all=False)
        now = look(host)
        entries = [one for machine in now.machines for one in _entries(fleet, now, machine)]
        for error in fleet.unreachable.values():
            note(f"warning: {error.problems[0].message}, so its disk is left out")
        if not as_json:
            say(_table(entries))
        for machine in now.machines if yes else ():
            if paths := [one.stored.path for one in entries if one.machine == machine and one.is_prunable]:
                execute(host, [Delete(machine, paths)])
    say(_as_json(entries, yes) if as_json else _summary(plan, entries, yes))


def _entries(fleet: Fleet, now: Situation, machine: str) -> list[Entry]:
    plans = [one.plan.on(machine) for one in (now.state.release, now.state.previous) if one]
    with step(f"Measure the disk of {fleet[machine].target}"):
        found = Agent(fleet[machine], _SECONDS).call(
            storage.storage, *places([*plans, fleet.plan.on(machine)])
        )
    return [Entry(machine, one, users(one, now, machine)) for one in found]


def places(plans: list[Plan]) -> tuple[list[str], list[str], list[str]]:
    """Returns the hub caches, the folders of the runtimes' caches, and the weights that are named by path."""
    hubs = {str(layout.HUB_CACHE), *(hub_cache(part) for plan in plans for part in plan.by_model())}
    hubs |= {other for plan in plans for other in plan.hub_caches}
    settings = [{}, *(worker.env for plan in plans for worker in plan.workers)]
    caches = {launch.runtimes_caches(env, layout.HOME) for env in settings}
    folders = {folder for plan in plans for folder in plan.weights}
    return sorted({str(Path(one)) for one in hubs}), sorted(caches), sorted(folders)


def users(stored: Stored, now: Situation, machine: str) -> list[str]:
    """Names the releases whose units need it. Units of no recorded release count too, as they may run."""
    if not stored.name:
        return ["any release"]
    wanted = re.compile("|".join(rf"{re.escape(one)}(?![\w.-])" for one in (stored.name, *stored.holds)))
    state, found = now.state, []
    for title, release in (("current release", state.release), ("previous release", state.previous)):
        if release and machine in release.plan.machines:
            names = [*release.units_on(machine).values(), *release.plan.on(machine).runtimes]
            found += [title] * any(map(wanted.search, names))
    installed = (unit.text for unit in now.machines[machine].installed.values())
    return found or ["installed units"] * any(map(wanted.search, installed))


def _table(entries: list[Entry]) -> str:
    rows = [("KIND", "SIZE", "USED BY", "PATH")]
    for one in entries:
        unused = "nothing" if one.is_prunable else "nothing, but sglrig did not put it there"
        where = f"{one.machine}:" * (one.machine != MAIN) + one.stored.path
        rows.append((one.stored.kind, _size(one.stored.bytes), ", ".join(one.used_by) or unused, where))
    width = max(len(row[2]) for row in rows)
    return "\n".join(f"{kind:<13}{size:>9}  {used:<{width}}  {path}" for kind, size, used, path in rows)


def _summary(plan: Plan, entries: list[Entry], deleted: bool) -> str:
    sizes = [one.stored.bytes for one in entries if one.is_prunable]
    if not sizes:
        return "There is nothing to delete."
    what = f"{len(sizes)} of these, {_size(sum(sizes))} in all"
    return (
        f"Deleted {what}." if deleted else f"To delete {what}: {hints.command('prune', plan.file, yes=True)}"
    )


def _as_json(entries: list[Entry], deleted: bool) -> str:
    rows = [
        {"machine": one.machine, "kind": one.stored.kind, "path": one.stored.path, "bytes": one.stored.bytes}
        | {"used_by": one.used_by, "prunable": one.is_prunable, "deleted": deleted and one.is_prunable}
        for one in entries
    ]
    return json.dumps(rows, indent=2)


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"
