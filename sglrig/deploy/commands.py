"""`preflight`, `deploy`, `tune` and `remove`."""

from sglrig.clients import tunnel
from sglrig.console import note, say, step
from sglrig.deploy.ansible import play
from sglrig.deploy.build import build_runtime, bundle_path, completion_mark, copy_bundle, prepare_host
from sglrig.deploy.kernels import report_tuning, tuning
from sglrig.deploy.reach import reach
from sglrig.deploy.rollout import between_stop_and_start, roll_out
from sglrig.deploy.state import Release, deployed, stored_state
from sglrig.deploy.switch import pruning, switch_back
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
        if bundle_path(plan) not in facts.existing:
            copy_bundle(connection)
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
        say(f"From another machine: {tunnel(plan, plan.router.port)}")


def tune(plan: Plan) -> None:
    """Tunes for the release that the host has, which may be older than the host file."""
    with reach(plan) as connection:
        release = deployed(connection, plan)
        units = [service.unit for service in release.plan.services]
        tuner = tuning(release.plan, units, again=True)
        if tuner is None:
            raise Refused(
                f"the release on {plan.ssh} has kernels: {release.plan.kernels}, and reads no table",
                "only `kernels: auto` does, for DeepSeek-V4 on sm_120",
            )
        title = "Stop the services, tune the kernels, and start them again"
        between_stop_and_start(connection, release.plan, tuner, title)
        if not report_tuning(connection, tuner):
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
            existing=[[completion_mark(plan), bundle_path(plan)]],
        )
        stored_state(facts)  # refuses a state that it cannot read
        refuse_any(deploy_problems(plan, facts))
    for warning in deploy_warnings(plan, facts):
        note(f"warning: {warning}")
    return facts
