"""Pins a plan's models, and brings its machines all that it needs while the old release serves."""

from dataclasses import dataclass

from sglrig.agent.messages import Step
from sglrig.agent.probe.facts import Facts
from sglrig.base.errors import Failed
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.kernel_tests import ampere_trial
from sglrig.deploy.prepare.preflight import checked
from sglrig.deploy.prepare.provision import provisioning
from sglrig.deploy.transaction import carry_out
from sglrig.host.preflight import weights
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, read_state
from sglrig.plan import hub
from sglrig.plan.model import Plan


@dataclass(frozen=True)
class Preparation:
    plan: Plan  # with each commit that is known so far
    facts: dict[str, Facts]
    steps: list[Step]


def surveyed(connections: Connections, plan: Plan, warns: bool = True, sets_key: bool = True) -> Preparation:
    """Checks the machines. A model keeps the serving release's commit, or takes one that a machine has."""
    plan = hub.pinned(plan, read_state(connections).commits)
    facts = checked(connections, Release.of(plan), warns, sets_key)
    if (cached := hub.pinned(plan, weights.cached_commits(facts.values()))) != plan:
        plan, facts = cached, checked(connections, Release.of(cached), False, sets_key)
    steps = [
        step
        for machine, found in facts.items()
        for step in provisioning(
            connections, plan.on(machine), found, ampere_trial(connections, plan, machine)
        )
    ]
    return Preparation(plan, facts, steps)


def prepared(
    connections: Connections, ahead: Preparation, sets_key: bool = True, later: int = 0
) -> Preparation:
    """Carries out the steps, which `later` more will follow.

    A second round gives all machines one commit, if the hub moved meanwhile.
    """
    for _ in range(2):
        if ahead.steps:
            carry_out(RemoteHost(connections, ahead.plan), ahead.steps, 0, len(ahead.steps) + later)
            ahead = surveyed(connections, ahead.plan, warns=False, sets_key=sets_key)
    lacking = [one for facts in ahead.facts.values() for one in weights.absent(facts)]
    if lacking := hub.unpinned(ahead.plan) or lacking:
        raise Failed(f"the machines do not have one whole commit of {lacking[0]}", "no service was touched")
    return ahead
