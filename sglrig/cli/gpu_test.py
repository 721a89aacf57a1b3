"""`sglrig gpu-test`: the kernels' tests on a host's card, and then each check of `verify`."""

from pathlib import Path

from sglrig.base.console import say
from sglrig.cli import verification
from sglrig.deploy.kernel_tests import TINY_V4, run_kernel_tests
from sglrig.host.endpoints import as_served, is_url
from sglrig.host.remote.connections import Connections
from sglrig.host.state import deployed_plan
from sglrig.plan.files import read_ref
from sglrig.plan.model import Plan
from sglrig.verify.suite import Limits


def run(name: str, ssh: str | None, rehearse: bool, ampere: bool, junit: Path | None) -> bool:
    """Returns whether all passed. The checks run even if a kernel's test has failed."""
    verification.check_junit(junit)
    kernels_pass = _kernels_pass(name, ssh, rehearse, ampere)
    return verification.run(name, ssh, {}, [], Limits(), False, junit) and kernels_pass


def _served_plan(name: str, ssh: str | None) -> Plan:
    with as_served(read_ref(name, ssh)) as (release, connections):
        return release.plan_for(connections.host)


def _kernels_pass(name: str, ssh: str | None, rehearse: bool, ampere: bool) -> bool:
    plan = None if is_url(name) else _served_plan(name, ssh)
    if not (plan and (plan.card.sm or rehearse or ampere or any(one.sparse_mla for one in plan.models))):
        say(f"SKIP  kernels: {'the host has no card' if plan else 'a URL gives no way to its cards'}\n")
        return True
    with Connections(plan, lock=True) as connections:
        outcomes = run_kernel_tests(connections, deployed_plan(connections), ampere)
    where = plan.card.name if plan.card.sm else "the CPU, as a rehearsal"
    for test, outcome in outcomes.items():
        say(f"{outcome.journal}\n\n{'PASS' if outcome.succeeded else 'FAIL'}  {test}, on {where}\n")
    if TINY_V4 not in outcomes:
        say(f"SKIP  {TINY_V4}: sm_{plan.card.sm} has SGLang's own kernels, unless you pass --ampere\n")
    return all(outcome.succeeded for outcome in outcomes.values())
