"""`prune`: what takes up a host's disk, and deleting what no release needs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.executor import execute
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Delete
from sglrig.agent.probe import storage
from sglrig.agent.probe.storage import Stored
from sglrig.base import hints
from sglrig.base.console import note, say, step
from sglrig.deploy.goals import Situation
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.transaction import observe
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.plan import HostRef, Plan, plan_if_it_can
from sglrig.plan.hub import hub_cache
from sglrig.plan.units import launch

_SECONDS = 900
_LONGEST_PATH = 4096


@dataclass(frozen=True)
class Entry:
    machine: str
    stored: Stored
    used_by: list[str]

    @property
    def is_prunable(self) -> bool:
        return self.stored.own and not self.used_by


def prune(ref: HostRef, yes: bool, as_json: bool = False) -> None:
    planned = plan_if_it_can(ref)
    with Connections(ref, lock=yes) as connections:
        host = RemoteHost(connections, planned, needs_all=False)
        now = observe(host)
        entries = [one for machine in now.machines for one in _entries(connections, now, machine, planned)]
        for error in connections.unreachable.values():
            note(f"warning: {error.problems[0].message}, so its disk is left out")
        if not planned:
            note(f"warning: {ref.file} does not plan, so any weights may be its own, and all are kept")
        if not as_json:
            say(_table(entries))
        for machine in now.machines if yes else ():
            if paths := deletions([one for one in entries if one.machine == machine]):
                execute(host, [Delete(machine, paths)])
    say(_as_json(entries, yes) if as_json else _summary(ref, entries, yes))


def deletions(entries: list[Entry]) -> list[str]:
    """Returns the paths to delete on one machine. A shared file goes with the last model that has it."""
    kept = {blob for one in entries if not one.is_prunable for blob in one.stored.blobs}
    going = [one.stored for one in entries if one.is_prunable]
    blobs = sorted({blob for one in going for blob in one.blobs} - kept)
    return [*(one.path for one in going), *blobs]


def _entries(connections: Connections, now: Situation, machine: str, planned: Plan | None) -> list[Entry]:
    plans = [*(one.plan for one in (now.state.release, now.state.previous) if one), *filter(None, [planned])]
    with step(f"Measure the disk of {connections[machine].target}"):
        found = Agent(connections[machine], _SECONDS).call(
            storage.storage, *places([one.on(machine) for one in plans])
        )
    return [Entry(machine, one, users(one, now, machine, planned)) for one in found]


def places(plans: list[Plan]) -> tuple[list[str], list[str], list[str], list[str]]:
    """Returns the arguments of the probe `storage`."""
    hubs = {str(layout.HUB_CACHE), *(hub_cache(part) for plan in plans for part in plan.by_model())}
    hubs |= {other for plan in plans for other in plan.hub_caches}
    settings = [{}, *(worker.env for plan in plans for worker in plan.workers)]
    caches = {launch.runtimes_caches(env, layout.HOME) for env in settings}
    folders = {folder for plan in plans for folder in plan.weights}
    paths = {path for plan in plans for path in _named_in(plan) if path.startswith("/")}
    return sorted({str(Path(one)) for one in hubs}), sorted(caches), sorted(folders), sorted(paths - folders)


def _named_in(plan: Plan) -> set[str]:
    """Returns each word of the workers' flags and variables, and each path inside one, such as NAME=PATH."""
    words = {word for worker in plan.workers for word in (*worker.argv, *worker.env.values())}
    inside = {path for word in words for path in re.findall(r"""(?<=[=:,"'])/[^:,"']+""", word)}
    return {one for one in words | inside if len(one) < _LONGEST_PATH}


def users(stored: Stored, now: Situation, machine: str, planned: Plan | None) -> list[str]:
    """Names what needs it. Units of no recorded release count too, as they may run."""
    if not stored.name:
        return ["any release"]
    needles = {stored.name, *stored.holds}
    in_a_unit = re.compile("|".join(rf"{re.escape(one)}(?![\w.-])" for one in (*needles, stored.path)))

    def needs(plan: Plan) -> bool:
        return machine in plan.machines and bool(
            needles & {*_named_in(plan.on(machine)), *plan.on(machine).runtimes}
        )

    state, found = now.state, []
    for title, release in (("current release", state.release), ("previous release", state.previous)):
        found += [title] * bool(release and needs(release.plan))
    if any(in_a_unit.search(unit.text) for unit in now.machines[machine].installed.values()):
        found = found or ["installed units"]
    if needs(planned) if planned else stored.kind == storage.WEIGHTS:
        found = found or ["the host file"]
    return found


def _table(entries: list[Entry]) -> str:
    rows = [("KIND", "SIZE", "USED BY", "PATH")]
    for one in entries:
        unused = "nothing" if one.is_prunable else "nothing, but sglrig did not put it there"
        where = f"{one.machine}:" * (one.machine != MAIN) + one.stored.path
        rows.append((one.stored.kind, _size(one.stored.bytes), ", ".join(one.used_by) or unused, where))
    width = max(len(row[2]) for row in rows)
    return "\n".join(f"{kind:<13}{size:>9}  {used:<{width}}  {path}" for kind, size, used, path in rows)


def _summary(ref: HostRef, entries: list[Entry], deleted: bool) -> str:
    sizes = [one.stored.bytes for one in entries if one.is_prunable]
    if not sizes:
        return "There is nothing to delete."
    what = f"{len(sizes)} of these, {_size(sum(sizes))} in all"
    return (
        f"Deleted {what}." if deleted else f"To delete {what}: {hints.command('prune', ref.file, yes=True)}"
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
