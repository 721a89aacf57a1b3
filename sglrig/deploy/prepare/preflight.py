"""Surveys each of a plan's machines, and refuses a deploy with all that stands in its way."""

from collections.abc import Iterable
from dataclasses import replace

from sglrig.agent import layout
from sglrig.agent.probe import machine as probe
from sglrig.agent.probe.facts import Facts
from sglrig.agent.unit_facts import UnitText
from sglrig.base.console import note, step
from sglrig.base.errors import Problem, refuse_any
from sglrig.deploy.prepare import secrets
from sglrig.deploy.prepare.provision import DAEMONS, completion_mark, release_files, unbuilt
from sglrig.host.preflight import resources, weights
from sglrig.host.preflight.certificate import certificate_problems
from sglrig.host.preflight.machine import deploy_problems, deploy_warnings
from sglrig.host.preflight.survey import survey
from sglrig.host.preflight.worker_access import try_as_workers
from sglrig.host.remote.agent import question
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, read_state
from sglrig.plan.model import MAIN


def checked(
    connections: Connections, release: Release, warn: bool = True, sets_key: bool = True
) -> dict[str, Facts]:
    """Returns each machine's facts, or refuses. With `sets_key`, it also judges the exported API key."""
    facts, problems, warnings = {}, [], []
    for machine in release.plan.machines:
        plan, connection = release.plan.on(machine), connections[machine]
        paths = [
            *map(completion_mark, plan.runtimes),
            str(layout.API_KEY),
            *release_files(release.plan, machine),
        ]
        asked = question(probe.units, [*plan.replaces, *release.units_on(machine), *DAEMONS.values()])
        asked |= question(probe.existing, paths) | resources.questions(plan) | weights.questions(plan)
        with step(f"Check {connection.target}"):
            found = facts[machine] = survey(connection, plan, layout.USER, **asked)
            as_workers = try_as_workers(connection, plan, found)
            if machine == MAIN and not as_workers:
                problems += certificate_problems(
                    connection, plan, found, UnitText(release.text_of(plan.router)).user
                )
        builds = plan.runtime in unbuilt(plan, found)
        own = [
            *deploy_problems(plan, found),
            *as_workers,
            *resources.problems(plan, found, builds),
            *weights.problems(plan, found),
        ]
        problems += _naming(machine, own)
        warnings += [
            f"{machine and f'{machine}: '}{warning}"
            for warning in (
                *deploy_warnings(plan, found),
                *resources.warnings(plan, found),
                *weights.warnings(found),
            )
        ]
    problems += weights.differences(facts.values())
    read_state(connections.main)  # refuses a state that it cannot read
    for warning in warnings if warn else ():
        note(f"warning: {warning}")
    refuse_any([*problems, *secrets.key_problems(release.plan, facts[MAIN], sets_key)])
    return facts


def _naming(machine: str, problems: Iterable[Problem]) -> list[Problem]:
    return [replace(one, message=f"{machine}: {one.message}") if machine else one for one in problems]
