"""`preflight`, `deploy` and `remove`."""

import shlex

from sglrig.console import note, say, step
from sglrig.deploy.ansible import play
from sglrig.deploy.build import build_runtime, completion_mark, prepare_host
from sglrig.deploy.reach import reach
from sglrig.deploy.rollout import roll_out
from sglrig.deploy.state import Release, stored_state
from sglrig.deploy.switch import pruning, switch_back
from sglrig.errors import refuse_any
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import Facts, ask, survey, units_question
from sglrig.host.preflight import deploy_problems, deploy_warnings
from sglrig.plan import Plan
from sglrig.plan.model import LOCAL, LOOPBACK, SANDBOX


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
        port = plan.router.port
        say(f"From another machine: ssh -N -L {port}:{LOOPBACK}:{port} {shlex.quote(plan.ssh)}")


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
