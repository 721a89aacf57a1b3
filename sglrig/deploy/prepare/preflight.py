"""Surveys each of a plan's machines, and refuses a deploy with all that stands in its way."""

from collections.abc import Iterable
from dataclasses import replace

from sglrig.agent import layout
from sglrig.agent.probe import machine as probe
from sglrig.agent.probe.facts import Facts
from sglrig.agent.unit_facts import facts_of
from sglrig.base.console import step, warn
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
from sglrig.host.state import Release
from sglrig.plan.model import MAIN


def checked(
    connections: Connections, release: Release, warns: bool = True, sets_key: bool = True
) -> dict[str, Facts]:
    """Returns each machine's facts, or refuses. With `sets_key`, it also judges the exported API key."""
    facts, problems, warnings = {}, [], []
    plan = release.plan_for(connections.host)
    for machine in plan.machines:
        connection = connections[machine.name]
        paths = [*map(completion_mark, machine.runtimes), str(layout.API_KEY), *release_files(machine)]
        asked = question(probe.units, [*machine.replaces, *release.units[machine.name], *DAEMONS.values()])
        asked |= question(probe.existing, paths) | resources.questions(machine) | weights.questions(machine)
        with step(f"Check {connection.target}"):
            found = facts[machine.name] = survey(connection, machine, layout.USER, **asked)
            as_workers = try_as_workers(connection, machine, found)
            if machine.name == MAIN and not as_workers:
                problems += certificate_problems(
                    connection, plan, found, facts_of(release.text_of(plan.router)).user
                )
        builds = plan.base_runtime in unbuilt(machine, found)
        own = [
            *deploy_problems(machine, found),
            *as_workers,
            *resources.problems(machine, found, builds),
            *weights.problems(found),
        ]
        problems += _naming(machine.name, own)
        warnings += [
            f"{machine.name and f'{machine.name}: '}{warning}"
            for warning in (
                *deploy_warnings(machine, found),
                *resources.warnings(machine, found),
                *weights.warnings(found),
            )
        ]
    problems += weights.differences(facts.values())
    for warning in warnings if warns else ():
        warn(warning)
    refuse_any([*problems, *secrets.key_problems(plan, facts[MAIN], sets_key)])
    return facts


def _naming(machine: str, problems: Iterable[Problem]) -> list[Problem]:
    return [replace(one, message=f"{machine}: {one.message}") if machine else one for one in problems]
