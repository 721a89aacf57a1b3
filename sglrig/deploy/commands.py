"""`preflight`, `deploy`, `tune` and `remove`."""

from sglrig.clients import tunnel
from sglrig.console import note, say, step
from sglrig.deploy.ansible import play
from sglrig.deploy.build import build_runtime, completion_mark, prepare_host
from sglrig.deploy.change import Change
from sglrig.deploy.kernels import tuning
from sglrig.deploy.reach import reach
from sglrig.deploy.rollout import roll_out, verify_serving
from sglrig.deploy.state import Release, stored_state
from sglrig.deploy.switch import pruning, switch, switch_back
from sglrig.errors import Failed, Refused, refuse_any
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import Facts, ask, survey, units_question
from sglrig.host.preflight import deploy_problems, deploy_warnings
from sglrig.plan import Plan
from sglrig.plan.model import LOCAL, SANDBOX


def preflight(plan: Plan) -> None:
    with reach(plan, boot=True) as connection:
        facts = _checked(connection, plan)
    if facts.missing_packages:
        say(f"A deploy will install {' '.join(facts.missing_packages)}.")
    say(f"{plan.ssh} can take this deploy.")


def deploy(plan: Plan) -> None:
    release = Release.of(plan)
    with reach(plan, boot=True) as connection:
        facts = _checked(connection, plan)
        prepare_host(connection, facts)
        builds = completion_mark(plan) not in facts.existing
        if builds:
            build_runtime(connection, plan)
            facts = _checked(connection, plan)  # minutes have passed
        changed = roll_out(connection, release, facts, restart_all=builds)
    say(
        f"Deployed release {release.id}." if changed else f"Release {release.id} is serving. Nothing changed."
    )
    say(f"URL    {plan.url}/v1{'' if plan.ssh in (LOCAL, SANDBOX) else f' on {plan.ssh}'}")
    say(f"model  {plan.model.name}")
    if plan.ssh not in (LOCAL, SANDBOX):
        say(f"From another machine: {tunnel(plan)}")


def tune(plan: Plan) -> None:
    """Tunes for the release that the host has, which may be older than the host file."""
    with reach(plan) as connection:
        release = stored_state(ask(connection, files=[[layout.STATE]])).release
        if release is None:
            raise Refused(f"no deploy has finished on {plan.ssh}", f"make deploy host={plan.file}")
        units = [service.unit for service in release.plan.services]
        tuner = tuning(release.plan, units, again=True)
        if tuner is None:
            raise Refused(
                f"the release on {plan.ssh} has kernels: {release.plan.kernels}, and reads no table",
                "only `kernels: auto` does, for DeepSeek-V4 on sm_120",
            )
        restart = Change(stop=units[::-1], delete=[], write={}, link={}, start=units, give_back=[])
        switch(connection, restart, "Stop the services, tune the kernels, and start them again", tuner)
        verify_serving(connection, release.plan)
        if not tuner.finished(connection):
            raise Failed(
                "the tuning did not finish", f"for its journal, on the host: journalctl -u {tuner.unit}"
            )


def remove(plan: Plan) -> None:
    with reach(plan) as connection:
        facts = ask(connection, units=units_question([]), files=[[layout.STATE]], existing=[layout.OWNED])
        if not facts.installed and not facts.existing:
            say(f"sglrig is not on {plan.ssh}.")
            return
        # The state goes last, so that a remove that was cut short can be run again.
        switch_back(connection, None, stored_state(facts).replaced)
        variables = {"remove_paths": layout.OWNED, "remove_root": layout.ROOT}
        play(connection, "remove", "Delete the releases", variables | pruning(kept=[]))
    say(f"Removed sglrig from {plan.ssh}. The user {layout.USER} and the weights in {layout.HOME} stay.")


def _checked(connection: Connection, plan: Plan) -> Facts:
    names = [*plan.replaces, layout.TARGET, *(service.unit for service in plan.services)]
    with step(f"Check {plan.ssh}"):
        facts = survey(
            connection,
            plan,
            layout.USER,
            units=units_question(names),
            files=[[layout.STATE]],
            existing=[[completion_mark(plan)]],
        )
        stored_state(facts)  # refuses a state that it cannot read
        refuse_any(deploy_problems(plan, facts))
    for warning in deploy_warnings(plan, facts):
        note(f"warning: {warning}")
    return facts
