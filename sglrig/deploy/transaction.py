"""Carries out the steps to a goal, and rolls back if one of them fails."""

from collections.abc import Callable, Collection, Sequence

from sglrig.agent.executor import Host, converge
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Commit, Desired, Goal, SmokeTest, Step
from sglrig.agent.steps import steps
from sglrig.base.console import POSITION, note
from sglrig.base.errors import Failed, Problem
from sglrig.base.processes import Interrupted
from sglrig.deploy.goals import Situation
from sglrig.host.remote.connection import LeaseLost
from sglrig.host.state import Release


def observe(host: Host, replaces: Collection[str] = ()) -> Situation:
    """Observes the machines, with each of the others' units that a goal could name."""
    now = Situation(host.observe(list(replaces)))
    pending = now.machines[MAIN].pending
    others = {*replaces, *now.state.replaced, *(pending.give if pending else ())}
    return now if others == set(replaces) else Situation(host.observe(sorted(others)))


def carry_out(host: Host, todo: Sequence[Step], done: int, total: int) -> None:
    """Applies the steps, and numbers them on from the `done` that came before."""
    for number, step in enumerate(todo, start=done + 1):
        before = POSITION.set(f"step {number} of {total}")
        try:
            host.apply(step)
        finally:
            POSITION.reset(before)


def change(
    host: Host, now: Situation, goal: Goal, verifying: Callable[[Release], Host], done: int = 0
) -> list[Step]:
    """Returns the steps that it took. `verifying` gives the host that can verify the old release."""
    todo = steps(now.machines, goal)
    committed = max(
        (at + 1 for at, step in enumerate(todo) if isinstance(step, Commit | SmokeTest)), default=0
    )
    if not any(step.changes for step in todo[:committed]):  # there would be nothing to roll back
        committed = 0
    try:
        carry_out(host, todo[:committed], done, done + len(todo))
    except LeaseLost:
        raise  # each machine rolls back by itself
    except Failed as error:
        note(f"Rolling back: {error.problems[0].message}")
        error.problems += _roll_back(host, now, goal, verifying)
        raise
    except (Interrupted, KeyboardInterrupt):
        note("Rolling back: interrupted")
        note("\n".join(map(str, _roll_back(host, now, goal, None))))
        raise
    _report_given_back(now, goal.machines[MAIN])
    carry_out(host, todo[committed:], done + committed, done + len(todo))
    return todo


def _roll_back(
    host: Host, now: Situation, failed: Goal, verifying: Callable[[Release], Host] | None
) -> list[Problem]:
    """Returns how it went. If this fails too, the automatic rollback is still armed, and tries once more."""
    old, back = now.state.release, failed.fallback
    same = not back[MAIN].give and all(
        want.units == failed.machines[name].units for name, want in back.items()
    )
    missing = sorted(old.units.keys() - back.keys()) if old else []
    verify = bool(verifying and back[MAIN].start and not same and not missing)
    try:
        converge(verifying(old) if verifying and old else host, Goal(back, back, verify, rolling=verify))
    except Failed as error:
        return [Problem("the deploy failed, and so did the rollback"), *error.problems]
    _report_given_back(now, back[MAIN])
    if old is None:
        return [Problem("the deploy failed, and its services were removed")]
    how = "verified" if verify else "starting" if back[MAIN].start else "stopped, as it was"
    how += f", without {', '.join(missing)}" if missing else ""
    return [] if same else [Problem(f"the deploy failed, and release {old.id} is back ({how})")]


def _report_given_back(now: Situation, main: Desired) -> None:
    for name, was in main.give.items():
        how = f"{'enabled' if was.links else 'not enabled'}, and {'starting' if was.active else 'stopped'}"
        load = now.machines[MAIN].units[name].load
        note(
            f"Gave back {name}: {how}"
            if load == "loaded"
            else f"warning: cannot give back {name}: it is {load}"
        )
