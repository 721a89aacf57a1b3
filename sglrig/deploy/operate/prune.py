"""`prune`: what takes up a host's disk, and deleting what no release needs."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.executor import execute
from sglrig.agent.messages import Delete
from sglrig.agent.probe import storage
from sglrig.agent.probe.storage import Stored
from sglrig.base import hints
from sglrig.base.console import say, step, table, warn
from sglrig.deploy.goals import Situation
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.transaction import observe
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.plan import plan_if_it_can
from sglrig.plan.hub import hub_cache
from sglrig.plan.model import HostRef, Machine, Plan, Stack, Worker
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


@dataclass(frozen=True)
class DiskUse:
    machine: str
    kind: str
    path: str
    bytes: int
    used_by: list[str]
    prunable: bool
    deleted: bool


def prune(ref: HostRef, yes: bool, as_json: bool = False) -> None:
    planned = plan_if_it_can(ref)
    with Connections(ref, lock=yes) as connections:
        host = RemoteHost(connections, planned, needs_all=False)
        now = observe(host)
        entries = [one for machine in now.machines for one in _entries(connections, now, machine, planned)]
        for error in connections.unreachable.values():
            warn(f"{error.problems[0].message}, so its disk is left out")
        if not planned:
            warn(f"{ref.file} does not plan, so any weights may be its own, and all are kept")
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
    plans = [*(one.plan_for(connections.host) for one in now.state.releases), *filter(None, [planned])]
    with step(f"Measure the disk of {connections[machine].target}"):
        found = Agent(connections[machine], _SECONDS).call(
            storage.storage, *places([one.on(machine) for one in plans])
        )
    return [Entry(machine, one, users(one, now, machine, planned)) for one in found]


def places(machines: list[Machine]) -> tuple[list[str], list[str], list[str], list[str]]:
    """Returns the arguments of the probe `storage`, given one machine's part of each plan."""
    workers = [worker for machine in machines for worker in machine.workers]
    hubs = {str(layout.HUB_CACHE), *(hub_cache([worker]) for worker in workers)}
    hubs |= {other for machine in machines for other in machine.plan.hub_caches}
    caches = {launch.runtimes_caches(env, layout.HOME) for env in ({}, *(one.env for one in workers))}
    folders = {folder for machine in machines for folder in machine.weights}
    paths = {path for path in _named_in(workers) if path.startswith("/")}
    return sorted({str(Path(one)) for one in hubs}), sorted(caches), sorted(folders), sorted(paths - folders)


def _named_in(workers: list[Worker]) -> set[str]:
    """Returns each word of the workers' flags and variables, and each path inside one, such as NAME=PATH."""
    words = {word for worker in workers for word in (*worker.argv, *worker.env.values())}
    inside = {path for word in words for path in re.findall(r"""(?<=[=:,"'])/[^:,"']+""", word)}
    return {one for one in words | inside if len(one) < _LONGEST_PATH}


def users(stored: Stored, now: Situation, machine: str, planned: Plan | None) -> list[str]:
    """Names what needs it. Units of no recorded release count too, as they may run."""
    if not stored.name:
        return ["any release"]
    needles = {stored.name, *stored.holds}
    in_a_unit = re.compile("|".join(rf"{re.escape(one)}(?![\w.-])" for one in (*needles, stored.path)))

    def needs(stack: Stack) -> bool:
        named = _named_in([one for one in stack.workers if one.machine == machine])
        return machine in stack.addresses and bool(needles & {*named, *stack.runtimes})

    releases = {"current release": now.state.release, "previous release": now.state.previous}
    found = [title for title, release in releases.items() if release and needs(release.stack)]
    if any(in_a_unit.search(unit.text) for unit in now.machines[machine].installed.values()):
        found = found or ["installed units"]
    if needs(planned) if planned else stored.kind == storage.WEIGHTS:
        found = found or ["the host file"]
    return found


def _table(entries: list[Entry]) -> str:
    rows = [("KIND", "SIZE", "USED BY", "PATH")]
    for one in entries:
        unused = "nothing" if one.is_prunable else "nothing, but sglrig did not put it there"
        where = f"{one.machine}:{one.stored.path}" if one.machine else one.stored.path
        rows.append((one.stored.kind, _size(one.stored.bytes), ", ".join(one.used_by) or unused, where))
    return table(rows, right=[1])


def _summary(ref: HostRef, entries: list[Entry], deleted: bool) -> str:
    sizes = [one.stored.bytes for one in entries if one.is_prunable]
    if not sizes:
        return "There is nothing to delete."
    what = f"{len(sizes)} of these, {_size(sum(sizes))} in all"
    return (
        f"Deleted {what}." if deleted else f"To delete {what}: {hints.command('prune', ref.file, yes=True)}"
    )


def _as_json(entries: list[Entry], deleted: bool) -> str:
    rows = (
        DiskUse(
            one.machine, it.kind, it.path, it.bytes, one.used_by, one.is_prunable, deleted and one.is_prunable
        )
        for one, it in ((one, one.stored) for one in entries)
    )
    return json.dumps(list(map(asdict, rows)), indent=2)


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"
