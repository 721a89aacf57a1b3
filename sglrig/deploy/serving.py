"""Proves that a release serves: it is ready, passes the gate, is watched, and has its kernels live."""

from sglrig.console import note
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.readiness import check_monitors, look, route, stop_if_any_died, wait_until_ready
from sglrig.errors import Failed
from sglrig.plan import Plan
from sglrig.verify.gate import pass_gate
from sglrig.verify.target import plans_target


def verify_serving(fleet: Fleet, plan: Plan, tools: Plan, quiet: bool = False) -> None:
    ready = wait_until_ready(fleet, plan.services)
    try:
        if tools.onhost:
            route(fleet, tools, "admit", plan.workers)
        with plans_target(plan, fleet) as target:
            pass_gate(target, quiet)
    except Failed:
        stop_if_any_died(fleet, plan.services, ready, look(fleet, plan.services))
        raise
    check_monitors(fleet, plan)
    if plan.kernels != "stock":
        note(f"Kernels: {prove_live(plan, reports_on(fleet, plan))}")
