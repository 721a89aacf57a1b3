"""Machines as dicts, which behave as systemd and the router do, and can fail in the middle of any step."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.executor import execute, roll_back
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Desired
from sglrig.agent.probe.facts import Facts, Unit
from sglrig.agent.steps import steps
from sglrig.agent.unit_facts import facts_of, restart_reason
from sglrig.base.errors import Failed
from sglrig.deploy.goals import (
    job_goal,
    recorded_goal,
    release_goal,
    removal_goal,
    restart_goal,
    stop_goal,
    trial_goal,
)
from sglrig.deploy.transaction import change, observe
from sglrig.host.state import parse_state

BROKEN = "BROKEN"  # a service with this variable never becomes ready


class Killed(BaseException):
    """The controller vanishes, and gets no chance to clean up."""


@dataclass
class FakeMachine:
    files: dict[str, str] = field(default_factory=dict)  # unit files, sglrig's and others'
    links: dict[str, str] = field(default_factory=dict)
    running: dict[str, str] = field(default_factory=dict)  # the text that each unit was started from
    orphaned: set[str] = field(default_factory=set)
    state: str | None = None
    pending: Desired | None = None
    jobs: list[str] = field(default_factory=list)
    stored: list[str] = field(default_factory=list)
    key_digest: str = ""

    def observe(self, others):
        own = [name for name, text in self.files.items() if text.startswith(layout.MARK)]
        units = {
            name: Unit(
                load="loaded" if name in self.files else "not-found",
                active="active" if name in self.running else "inactive",
                text=self.files[name] if name in own else "",
                links={path: to for path, to in self.links.items() if Path(path).name == name},
                orphaned=name in self.orphaned,
                started_from=self.running.get(name, "") if name == layout.ROUTER_UNIT else "",
            )
            for name in (*own, *others)
        }
        stored = self.stored + [str(layout.STATE)] * (self.state is not None)
        known = {"state": self.state, "pending": self.pending, "key_digest": self.key_digest}
        return Facts(units=units, jobs=list(self.jobs), stored=stored, **known)

    def start(self, name):
        self.running.setdefault(name, self.files[name])
        if name == layout.TARGET:
            for wanted in self.files[name].partition("Wants=")[2].splitlines()[0].split():
                if wanted in self.files:
                    self.start(wanted)


class FakeHost:
    def __init__(self):
        self.machines = {MAIN: FakeMachine()}
        self.dead = set()
        self.deregistered = set()
        self.log = []
        self.fuse = None  # the number of parts of steps that still succeed, and what is then raised
        self.watchers = []  # each is called after each part of a step
        self.key_digest = ""  # of the exported key

    def copy(self):
        self.log = []
        return copy.deepcopy(self)

    def deploy(self, release):
        for name in release.stack.addresses:
            self.machines.setdefault(name, FakeMachine())
        now = observe(self, release.stack.replaces)
        return change(self, now, release_goal(now, release, self.key_digest), lambda _: self)

    def run_jobs(self, jobs):
        now = observe(self)
        return change(self, now, job_goal(now, jobs), lambda _: self)

    def stop(self):
        now = observe(self)
        return change(self, now, stop_goal(now), lambda _: self)

    def restart(self, *names):
        now = observe(self)
        return change(
            self, now, restart_goal(now, [f"sglrig-{name}.service" for name in names]), lambda _: self
        )

    def search(self, releases):
        """Tries each release as `optimize` does, and returns to the recorded one."""
        for release in releases:
            now = observe(self)
            with suppress(Failed):
                execute(self, steps(now.machines, trial_goal(now, release)))
        now = observe(self)
        execute(self, steps(now.machines, recorded_goal(now)))

    def remove(self):
        now = observe(self)
        return change(self, now, removal_goal(now), lambda _: self)

    def controller_is_gone(self, reboot=False):
        """What the machines then do by themselves."""
        self.fuse = None
        for name, machine in self.machines.items():
            if reboot:
                machine.running, machine.jobs = {}, []
                for unit in {Path(path).name for path in machine.links} & set(machine.files):
                    machine.start(unit)
            if machine.pending:
                roll_back(_OneMachine(self, name), machine.pending)
        self.deregistered.clear()  # the canary's work

    @property
    def state(self):
        return parse_state(self.machines[MAIN].state)

    def workers(self):
        """The running workers, and the text that each was started from."""
        return [
            (worker, text)
            for machine in self.machines.values()
            for text in machine.running.values()
            if text.startswith(layout.MARK) and (worker := facts_of(text).worker)
        ]

    def has(self, release, name):
        """Whether that machine holds and runs all of its part of a release, and nothing else of sglrig's."""
        machine, wanted = self.machines[name], release.units.get(name, {}) if release else {}
        own, running = (
            {unit: text for unit, text in one.items() if unit.startswith("sglrig")}
            for one in (machine.files, machine.running)
        )
        return (
            own == wanted
            and set(running) == set(wanted) - {layout.CANARY_UNIT}
            and not any(
                restart_reason(text, wanted[unit]) for unit, text in running.items() if unit != layout.TARGET
            )
            and (str(layout.BOOT_LINK) in machine.links) == bool(wanted)
            and not (machine.pending or machine.jobs)
        )

    def serves(self, release):
        return (
            all(self.has(release, name) for name in self.machines.keys() - self.dead)
            and not self.deregistered
        )

    def observe(self, others):
        alive = {name: one for name, one in self.machines.items() if name not in self.dead}
        return {name: one.observe(others if name == MAIN else []) for name, one in alive.items()}

    def apply(self, step, machine=None):
        self.log.append(step)
        self._burn()
        for _ in getattr(self, f"_{type(step).__name__}")(step, machine or self.machines[step.machine]) or ():
            self._burn()
        self._burn()

    def _burn(self):
        for watcher in self.watchers:
            watcher(self)
        if self.fuse:
            left, error = self.fuse
            self.fuse = (left - 1, error) if left else None
            if not left:
                raise error

    def _ArmRollback(self, step, machine):
        machine.pending = step.fallback

    def _Deregister(self, step, _machine):
        self.deregistered.add(step.worker.name)

    def _Register(self, step, _machine):
        self.deregistered -= {worker.name for worker in step.workers}

    def _Stop(self, step, machine):
        for name in step.units:
            machine.running.pop(name, None)
            machine.orphaned.discard(name)
            machine.jobs = [job for job in machine.jobs if job != name]
            if name == layout.ROUTER_UNIT:
                self.deregistered.clear()
                if layout.ROUTER_SOCKET in machine.running.keys() - step.units:
                    machine.start(name)  # a client waits in the socket
            if name == layout.TARGET:
                machine.running = {
                    unit: text for unit, text in machine.running.items() if not unit.startswith("sglrig")
                }
            yield

    def _Install(self, step, machine):
        for path in step.delete:
            machine.links.pop(path, None) or machine.files.pop(Path(path).name)
            yield
        for path, text in step.write.items():
            machine.files[Path(path).name] = text
            yield
        machine.links |= step.link

    def _RunJob(self, step, machine):
        machine.jobs.append(step.job.unit)
        yield
        machine.jobs.remove(step.job.unit)

    def _Start(self, step, machine):
        assert not machine.jobs, "a job still holds the cards"
        for name in step.units:
            machine.start(name)

    def _WaitReady(self, step, _machine):
        running = {name: text for one in self.machines.values() for name, text in one.running.items()}
        for name in step.names:
            if BROKEN in running.get(f"sglrig-{name}.service", BROKEN):
                raise Failed(f"{name} died")

    def _SmokeTest(self, _step, _machine):
        assert not self.deregistered

    def _Commit(self, step, machine):
        machine.state = machine.state if step.state is None else step.state
        yield
        machine.pending = None

    def _SetKey(self, _step, machine):
        machine.key_digest = self.key_digest

    def _Delete(self, step, machine):
        machine.stored = [path for path in machine.stored if path not in step.paths]
        machine.state = None if str(layout.STATE) in step.paths else machine.state


@dataclass
class _OneMachine:
    """A machine as its own automatic rollback sees it."""

    host: FakeHost
    name: str

    def observe(self, others):
        return {MAIN: self.host.machines[self.name].observe(others)}

    def apply(self, step):
        self.host.apply(step, self.host.machines[self.name])
