"""Surveys each of a plan's machines, and refuses a deploy with all that stands in its way."""

from collections.abc import Iterable
from dataclasses import replace

from sglrig.console import note, step
from sglrig.deploy import secrets
from sglrig.deploy.build import completion_mark, release_files, unbuilt
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.state import Release, stored_state
from sglrig.errors import Problem, refuse_any
from sglrig.host import layout, resources, weights
from sglrig.host.facts import Facts, survey, units_question
from sglrig.host.preflight import deploy_problems, deploy_warnings
from sglrig.host.worker_access import try_as_workers
from sglrig.plan.model import MAIN


def checked(fleet: Fleet, release: Release, warn: bool = True) -> dict[str, Facts]:
    facts, problems, warnings = {}, [], []
    for machine in release.plan.machines:
        plan, connection = release.plan.on(machine), fleet[machine]
        marks = map(completion_mark, plan.runtimes)
        with step(f"Check {connection.target}"):
            found = facts[machine] = survey(
                connection,
                plan,
                layout.USER,
                units=units_question([*plan.replaces, *release.units_on(machine)]),
                files=[[layout.STATE]],
                existing=[[*marks, layout.API_KEY, *release_files(fleet.plan, machine)]],
                unreadable=[[], None],  # the weights are tried below, where a worker would see them
                **resources.questions(plan),
                **weights.questions(plan),
            )
            as_workers = try_as_workers(connection, plan, found)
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
    stored_state(facts[MAIN])  # refuses a state that it cannot read
    for warning in warnings if warn else ():
        note(f"warning: {warning}")
    refuse_any([*problems, *secrets.key_problems(release.plan, facts[MAIN])])
    return facts


def _naming(machine: str, problems: Iterable[Problem]) -> list[Problem]:
    return [replace(one, message=f"{machine}: {one.message}") if machine else one for one in problems]
