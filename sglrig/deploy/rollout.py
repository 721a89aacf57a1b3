"""Puts a built release in service: switch, verify and record, or else go back."""

from sglrig.console import note
from sglrig.deploy.change import Change, change_to, taken_over
from sglrig.deploy.jobs import Job
from sglrig.deploy.kernels import prove_live, report_tuning, reports_on, tuning
from sglrig.deploy.readiness import look, stop_if_any_died, wait_until_ready
from sglrig.deploy.state import Release, Replaced, State, stored_state
from sglrig.deploy.switch import record, switch, switch_back
from sglrig.errors import Failed, Problem
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import Facts
from sglrig.plan import Plan
from sglrig.processes import Interrupted
from sglrig.verify.gate import pass_gate
from sglrig.verify.target import plans_target


def roll_out(connection: Connection, release: Release, facts: Facts, restart_all: bool) -> bool:
    """False if the host was as it should be already."""
    before, taken = stored_state(facts), taken_over(release.plan.replaces, facts)
    during = before.replacing(taken | before.replaced)
    change = change_to(release.units, facts, take=taken, stop_all=restart_all)
    if during != before:
        record(connection, during, f"Note how to give back {', '.join(taken)}")
    try:
        tuner = tuning(release.plan, change.start)
        switch(connection, change, "Switch the services", tuner)
        if tuner:
            report_tuning(connection, tuner)
        verify_serving(connection, release.plan)
    except (Failed, Interrupted, KeyboardInterrupt) as error:
        if before.release and before.release.id == release.id and not taken:
            raise  # there is nothing else to go back to
        if isinstance(error, Failed):
            note(f"Going back: {error.problems[0].message}")
            error.problems += _go_back(connection, facts, during, taken, verify=True)
        else:
            note("Going back: interrupted")
            note("\n".join(map(str, _go_back(connection, facts, during, taken, verify=False))))
        raise
    after = during.serving(release)
    if after != during:
        record(connection, after, "Record the release", prune=True)
    return bool(change) or after != before


def between_stop_and_start(connection: Connection, plan: Plan, job: Job, title: str) -> None:
    units = [service.unit for service in plan.services]
    switch(
        connection,
        Change(stop=units[::-1], delete=[], write={}, link={}, start=units, give_back=[]),
        title,
        job,
    )
    verify_serving(connection, plan, quiet=True)


def verify_serving(connection: Connection, plan: Plan, quiet: bool = False) -> None:
    first = wait_until_ready(connection, plan)
    with plans_target(plan, connection) as target:
        try:
            pass_gate(target, quiet)
        except Failed:
            stop_if_any_died(connection, plan, first, look(connection, plan))
            raise
    if plan.kernels != "stock":
        note(f"Kernels: {prove_live(plan, reports_on(connection, plan))}")


def _go_back(
    connection: Connection, facts: Facts, during: State, taken: dict[str, Replaced], verify: bool
) -> list[Problem]:
    """Returns how it went. `facts` are from before the switch."""
    old = during.release
    # With no release to serve, even the units that an unfinished deploy took are given back.
    give, after = (taken, stored_state(facts)) if old else (during.replaced, State())
    # Whoever stopped the old release may have started the replaced units on its cards.
    start = not give or any(
        unit.meant_to_run for name, unit in facts.installed.items() if name != layout.TARGET
    )
    try:
        switch_back(connection, old, give, start)
        if after != during:
            record(connection, after, "Record that")
        if old and start and verify:
            verify_serving(connection, old.plan, quiet=True)
    except Failed as error:
        return [Problem("the deploy failed, and so did going back"), *error.problems]
    if old is None:
        return [Problem("the deploy failed, and its services were removed")]
    how = "stopped, as it was" if not start else "verified" if verify else "starting"
    return [Problem(f"the deploy failed, and release {old.id} is back ({how})")]
