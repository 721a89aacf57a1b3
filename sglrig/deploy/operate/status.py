"""`status`: the release that a host has, which may be older than its host file, and how it is doing."""

import json
from typing import Any

from sglrig.agent import layout
from sglrig.agent.canary.report import CanaryReport
from sglrig.agent.messages import Machine
from sglrig.agent.probe import machine as probe
from sglrig.agent.probe.facts import Facts, Unit
from sglrig.agent.unit_facts import UnitText
from sglrig.base import hints
from sglrig.base.console import say
from sglrig.base.errors import Failed, Problem
from sglrig.base.simulated import STAND_IN
from sglrig.base.version import version
from sglrig.deploy.goals import Situation
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.operate import keys
from sglrig.deploy.readiness import look
from sglrig.host.preflight.certificate import readable_key_problems
from sglrig.host.remote.agent import Agent, question
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, State, read_state
from sglrig.plan import HostRef, Plan, Service, plan_if_it_can

_STALE_SECONDS = 300
Json = dict[str, Any]


def status(ref: HostRef, as_json: bool = False) -> None:
    with Connections(ref) as connections:
        state = read_state(connections.main)
        if state.release is None:
            report: Json = {"release": None}
            problems = [Problem(f"no deploy has finished on {ref.ssh}", hints.command("deploy", ref.file))]
        else:
            report, problems = _gather(connections, state, state.release)
    if as_json:
        say(
            json.dumps(
                {"ok": not problems, **report, "problems": [one.message for one in problems]}, indent=2
            )
        )
    elif state.release:
        say(_table(report))
        if report["planned"] is None:
            say(f"\n{ref.file} does not plan. To see why: {hints.command('plan', ref.file)}")
        elif report["planned"] != report["release"]:
            say(f"\n{ref.file} plans another release than this one.")
    if problems:
        raise Failed(problems[0].message, problems[0].help, problems[0].evidence, problems[1:])


def _gather(connections: Connections, state: State, release: Release) -> tuple[Json, list[Problem]]:
    live, file, problems = release.plan, connections.host.file, []
    asked = question(probe.units, []) | question(probe.unpatched, str(layout.RUNTIMES / live.runtime))
    machines = {
        one: Agent(connections[one]).ask(asked | question(probe.canary))
        for one in live.machines
        if connections.reaches(one)
    }
    problems += [error.problems[0] for error in connections.unreachable.values()]
    texts = {one: {name: unit.text for name, unit in facts.units.items()} for one, facts in machines.items()}
    if any(not release.units_on(machine).items() <= own.items() for machine, own in texts.items()):
        problems.append(
            Problem("the host's units are not this release's", "a deploy is under way, or was cut short")
        )
    seen = look(connections, [one for one in live.services if one.machine in machines])
    services = [_service(live, service, seen) for service in live.services]
    late = [service["name"] for service in services if service["state"] != "ready"]
    units = machines[layout.MAIN].units
    stopped = Situation({layout.MAIN: Machine(units, state.text)}).stopped
    if stopped:
        problems.append(
            Problem(
                f"{connections.host.ssh} was stopped on purpose",
                f"to start it: {hints.command('start', file)}",
            )
        )
    elif late:
        problems.append(Problem(f"not ready: {', '.join(late)}", hints.command("logs", file, late[0])))
    if not stopped and layout.TARGET in units and not units[layout.TARGET].links:
        problems.append(Problem("the services would not start at boot", hints.command("start", file)))
    edited = sorted({name for facts in machines.values() for name in facts.unpatched})
    if edited:
        hint = f"delete {layout.RUNTIMES / live.runtime} on the host, and deploy again"
        problems.append(Problem("the runtime's patched files were changed", hint, "\n".join(edited)))
    kernels = None
    try:
        parts = [] if late else live.by_model()
        proofs = {part.model.name: prove_live(part, reports_on(connections, part)) for part in parts}
        named = (f"{name}: {proof}" for name, proof in proofs.items())
        kernels = "; ".join(named) if len(set(proofs.values())) > 1 else next(iter(proofs.values()), None)
    except Failed as error:
        problems += error.problems
    try:
        usage = [] if stopped else keys.usage(connections, live)
    except Failed as error:
        usage, problems = [], [*problems, *error.problems]
    canary = _canary([facts.canary for facts in machines.values() if facts.canary and not stopped])
    problems += (
        [Problem(f"the canary says: {line}", hints.command("verify", file)) for line in canary["problems"]]
        if canary
        else []
    )
    if fault := keys.usage_fault(connections, live):
        problems.append(
            Problem(
                fault, "fix that file or move it away. The counts since the router's start are then added"
            )
        )
    if UnitText(release.text_of(live.router)).user == layout.ROUTER_USER:
        problems += readable_key_problems(connections.main, live, layout.USER)
    planned = plan_if_it_can(connections.host)
    return {
        "release": release.id,
        "previous": state.previous and state.previous.id,
        "planned": planned and Release.of(state.completing(planned)).id,
        "sglrig": release.sglrig,
        "stopped": stopped,
        "models": [{"name": part.model.name, "profile": part.profile} for part in live.by_model()],
        "model": live.model.name,
        "commits": live.commits,
        "profile": live.profile,
        "runtime": live.runtime,
        "patches": "changed" if edited else "intact",
        "stand_in": live.stand_in,
        "kernels": kernels,
        "url": f"{live.url}/v1",
        "client_url": f"{live.known_as(connections.host).client_url}/v1",
        "replaces": list(state.replaced),
        "services": services,
        "canary": canary,
        "keys": usage,
    }, problems


def _service(live: Plan, service: Service, facts: Facts) -> Json:
    unit = facts.units.get(service.unit, Unit(active="unreachable"))
    state = "restarting" if unit.sub == "auto-restart" else "starting" if unit.alive else unit.active
    if unit.running:
        state = "ready" if service.ready_url in facts.answering else "not ready"
    fields = service.model_dump(include={"name", "role", "port", "gpus", "machine"})
    return fields | {
        "state": state,
        "restarts": unit.restarts,
        "model": None if service.role == "router" else live.of(service).model.name,
    }


def _canary(reports: list[CanaryReport]) -> Json | None:
    if not reports:
        return None
    age = round(max(report.age for report in reports))
    found = {f"{one.service}: {one.detail}": None for report in reports for one in report.problems}
    return {
        "age_seconds": age,
        "passed": [name for name, fault in reports[0].checks.items() if not fault],
        "busy": reports[0].busy,
        "problems": [*found, *[f"nothing, for {age} s"] * (age > _STALE_SECONDS)],
        "restarts": {name: count for report in reports for name, count in report.restarts.items()},
        "open_ports": [name for report in reports for name in report.open],
    }


def _table(report: Json) -> str:
    canary = report["canary"]
    verdict = canary and ("failing" if canary["problems"] else "busy" if canary["busy"] else "ok")
    passed = canary and (", ".join(canary["passed"]) or "nothing")
    rows = {
        "release": report["release"] + (f", after {report['previous']}" if report["previous"] else ""),
        "sglrig": f"deployed by {report['sglrig'] or 'an earlier one'}; this is {version()}",
        "state": report["stopped"] and "stopped on purpose",
        "model": "; ".join(f"{one['name']}, profile {one['profile']}" for one in report["models"]),
        "commit": "; ".join(f"{commit} of {model}" for model, commit in report["commits"].items()),
        "runtime": f"{report['runtime']}, patches {report['patches']}",
        "workers": report["stand_in"] and STAND_IN,
        "kernels": report["kernels"],
        "url": report["client_url"],
        "replaces": " ".join(report["replaces"]),
        "canary": f"{verdict}, {canary['age_seconds']} s ago; passed: {passed}"
        if canary
        else not report["stopped"] and "has not run",
    }
    lines = [f"{name:<10}{value}" for name, value in rows.items() if value]
    lines.append(f"\n{'SERVICE':<12}{'STATE':<12}{'PORT':<7}{'RESTARTS':<10}GPUS")
    for one in report["services"]:
        where = (",".join(map(str, one["gpus"])) or "-") + (f" on {one['machine']}" if one["machine"] else "")
        where += f", for {one['model']}" if one["model"] and report["models"][1:] else ""
        lines.append(f"{one['name']:<12}{one['state']:<12}{one['port']:<7}{one['restarts']:<10}{where}")
    return "\n\n".join(filter(None, ["\n".join(lines), keys.table(report["keys"])]))
