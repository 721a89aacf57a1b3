"""Proves that a release serves: it is ready, passes the gate, is watched, and has its kernels live."""

from sglrig.capacity import measured
from sglrig.clients import remember
from sglrig.console import note, say
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.readiness import (
    causes_in_journal,
    check_monitors,
    look,
    route,
    stop_if_any_died,
    wait_until_ready,
)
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
            settings = pass_gate(target, quiet).settings
    except Failed as error:
        stop_if_any_died(fleet, plan.services, ready, look(fleet, plan.services))
        for worker in plan.workers:
            error.problems += causes_in_journal(fleet, worker, ready.units[worker.unit].invocation)
        raise
    check_monitors(fleet, plan)
    if plan.kernels != "stock":
        note(f"Kernels: {prove_live(plan, reports_on(fleet, plan))}")
    if not quiet and (capacity := measured(plan, settings.context, settings.slots)):
        say(f"The workers hold {capacity}.")
        for shortfall in dict.fromkeys(capacity.shortfalls(plan)):
            note(f"warning: {shortfall}")
        # A rollback's plan may have come from another file, or from this one by another path.
        remember(plan.model_copy(update={"host": fleet.plan.host, "file": fleet.plan.file}), capacity)
