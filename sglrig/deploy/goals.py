"""What each command wants of the machines. The commands differ only in this."""

from dataclasses import dataclass, replace

from sglrig.agent.layout import MAIN, TARGET
from sglrig.agent.messages import Desired, Goal, Job, Replaced
from sglrig.agent.probe.facts import Facts
from sglrig.deploy.tuning import tuning_jobs
from sglrig.host.state import Release, State, parse_state


@dataclass(frozen=True)
class Situation:
    """The machines that answer, of those that the recorded release or the wanted one uses."""

    machines: dict[str, Facts]

    @property
    def state_text(self) -> str | None:
        """Returns the last state whose commit finished.

        A change that is still pending may have overwritten it.
        """
        main = self.machines[MAIN]
        return (main.pending and main.pending.state) or main.state

    @property
    def state(self) -> State:
        return parse_state(self.state_text)

    def taken(self, names: list[str]) -> dict[str, Replaced]:
        """Returns those of the named units that run or are enabled, or did before an unfinished change."""
        main = self.machines[MAIN]
        units = {name: main.units[name] for name in names}
        live = {name: unit for name, unit in units.items() if unit.meant_to_run or unit.links}
        now = {name: Replaced(unit.meant_to_run, unit.links) for name, unit in live.items()}
        return now | (main.pending.give if main.pending else {})

    @property
    def runs(self) -> bool:
        """Whether the recorded release is meant to run, as opposed to stopped by its owner."""
        main, release = self.machines[MAIN], self.state.release
        units = [one.unit for one in release.stack.services] if release else []
        if main.pending:
            return main.pending.start
        return any(unit.meant_to_run for name, unit in main.installed.items() if name in units)

    @property
    def stopped(self) -> bool:
        """Whether it was stopped on purpose, so that a reboot would not start it."""
        main = self.machines[MAIN]
        if main.pending:
            return not main.pending.enabled
        return TARGET in main.installed and not (main.installed[TARGET].links or self.runs)

    @property
    def as_it_is(self) -> dict[str, Desired]:
        """Returns the recorded release, running if it runs."""
        main = Desired({}, self.runs, state=self.state_text, enabled=not self.stopped)
        return self.wanting(self.state.release, main)

    def wanting(self, release: Release | None, main: Desired) -> dict[str, Desired]:
        """Gives each machine its part of a release. `main` says all else that the main machine gets."""
        return {
            name: replace(
                main if name == MAIN else Desired({}, main.start, enabled=main.enabled),
                units=release.units.get(name, {}) if release else {},
            )
            for name in self.machines
        }


def release_goal(now: Situation, release: Release, key_digest: str = "") -> Goal:
    """Returns the goal of `deploy` and of `rollback`."""
    before, taken = now.state, now.taken(release.stack.replaces)
    after = before.model_copy(update={"replaced": taken | before.replaced}).serving(release)
    state = now.state_text if after == before else after.text
    # With no release to return to, even the units that an unfinished deploy took are given back.
    give = taken if before.release else taken | before.replaced
    # Whoever stopped the old release may have started the replaced units on its cards.
    back = Desired(
        {},
        now.runs or not (taken or now.stopped),
        give=give,
        state=now.state_text if before.release else State().text,
        enabled=not now.stopped,
    )
    return Goal(
        now.wanting(release, Desired({}, take=release.stack.replaces, state=state)),
        now.wanting(before.release, back),
        verify=True,
        rolling=True,
        restart=[name for one in now.machines.values() for name, unit in one.units.items() if unit.orphaned],
        jobs=tuning_jobs(release.stack),
        key_digest=key_digest,
        keep=[name for one in after.releases for name in (*one.stack.runtimes, *one.files)],
    )


def job_goal(now: Situation, jobs: dict[str, list[Job]]) -> Goal:
    """Returns the goal of `tune` and `gpu-test`: the same release, with those workers stopped for a job."""
    same = now.wanting(now.state.release, Desired({}, state=now.state_text))
    return Goal(same, same, verify=True, restart=list(jobs), jobs=jobs)


def restart_goal(now: Situation, units: list[str]) -> Goal:
    return replace(job_goal(now, {}), restart=units, rolling=True)


def stop_goal(now: Situation) -> Goal:
    stopped = Desired({}, start=False, state=now.state_text, enabled=False)
    return Goal(now.wanting(now.state.release, stopped), now.as_it_is)


def trial_goal(now: Situation, release: Release) -> Goal:
    """Returns the goal of a step of `optimize`: a release that runs, and is never recorded."""
    wanted, jobs = now.wanting(release, Desired({})), tuning_jobs(release.stack)
    return Goal(wanted, recorded_goal(now).machines, verify=True, jobs=jobs, trial=True)


def recorded_goal(now: Situation) -> Goal:
    """Returns the goal that ends the trials: the recorded release, running if it ran before them."""
    return Goal(now.as_it_is, now.as_it_is, verify=True)


def removal_goal(now: Situation) -> Goal:
    state = now.state
    give = now.taken([]) | state.replaced
    back = Desired(
        {}, now.runs, take=list(give) if now.runs else [], state=now.state_text, enabled=not now.stopped
    )
    return Goal(now.wanting(None, Desired({}, give=give)), now.wanting(state.release, back), purge=True)
