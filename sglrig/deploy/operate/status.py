"""`status`: the release that a host has, which may be older than its host file, and how it is doing."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from sglrig.agent import layout, lock
from sglrig.agent.canary.report import CanaryReport
from sglrig.agent.probe import machine as probe
from sglrig.agent.probe.facts import Facts, Unit
from sglrig.agent.router.rates import Rates
from sglrig.agent.unit_facts import facts_of
from sglrig.base import hints
from sglrig.base.console import say, table
from sglrig.base.durations import as_iso, as_shown
from sglrig.base.errors import Failed, Problem
from sglrig.base.version import version
from sglrig.deploy.goals import Situation
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.operate import usage
from sglrig.deploy.readiness import sample
from sglrig.host.preflight.certificate import readable_key_problems
from sglrig.host.remote.agent import Agent, question
from sglrig.host.remote.connections import Connections
from sglrig.host.state import HistoryEntry, Release, State, read_state, release_in
from sglrig.plan import plan_if_it_can
from sglrig.plan.model import MAIN, HostRef, Plan, Service, Worker
from sglrig.plan.simulations import STAND_IN

_STALE_SECONDS = 300
_DEAD_DRAFT, _JUDGED_STEPS = 1.1, 1000  # tokens for each step, and enough steps to rule out one hard answer


@dataclass(frozen=True)
class ModelStatus:
    name: str
    profile: str


@dataclass(frozen=True)
class ServiceStatus:
    name: str
    role: str
    gpus: list[int]
    port: int
    machine: str
    state: str
    restarts: int
    model: str | None


@dataclass(frozen=True)
class CanaryStatus:
    age_seconds: int
    passed: list[str]
    busy: bool
    problems: list[str]
    restarts: dict[str, int]
    open_ports: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class DeployStatus:
    """A command that holds the host's lock."""

    by: str
    since: str
    step: str


@dataclass
class Status:
    """What `status --json` prints, between `ok` and `problems`."""

    release: str
    previous: str | None
    planned: str | None
    changes: list[str]  # that a deploy of the host file would bring
    deploying: DeployStatus | None
    sglrig: str | None
    stopped: bool
    models: list[ModelStatus]
    model: str  # this and the next two are the first model's
    profile: str
    runtime: str
    commits: dict[str, str]
    patches: str
    stand_in: bool
    url: str
    client_url: str
    replaces: list[str]
    services: list[ServiceStatus]
    canary: CanaryStatus | None
    rates: list[Rates]
    keys: list[usage.KeyReport]
    kernels: str | None = None


def status(ref: HostRef, as_json: bool = False) -> None:
    with Connections(ref) as connections:
        state, report, deploying = read_state(connections), None, _deploying(connections)
        hint = _under_way(deploying) if deploying else hints.command("deploy", ref.file)
        problems = [Problem(f"no deploy has finished on {ref.ssh}", hint)]
        if state.release:
            report, problems = _gather(connections, state, state.release, deploying)
    if as_json:
        fields = asdict(report) if report else {"release": None, "deploying": deploying and asdict(deploying)}
        say(
            json.dumps(
                {"ok": not problems, **fields, "problems": [one.message for one in problems]}, indent=2
            )
        )
    elif report:
        say(_as_text(report))
        if report.planned is None:
            say(f"\n{ref.file} does not plan. To see why: {hints.command('plan', ref.file)}")
        elif report.planned != report.release:
            say(f"\n{ref.file} plans another release than this one. It differs in:")
            say("\n".join(f"  {line}" for line in report.changes))
    if problems:
        raise Failed.of(problems)


def history(ref: HostRef, as_json: bool = False) -> None:
    """Lists the releases that have served, oldest first."""
    with Connections(ref) as connections:
        state = read_state(connections)
    release_in(state, ref)  # which refuses a host that has none
    entries = state.whole_history
    rows = [("TIME", "RELEASE", "BY", "CHANGES")]
    for at, one in enumerate(entries):
        returns = one.release in [earlier.release for earlier in entries[:at]]
        first, *more = ["back to an earlier release"] * returns + one.changes or ["the first that is known"]
        rows += [
            (as_shown(one.time), one.release, one.by or "-", first),
            *(("", "", "", line) for line in more),
        ]
    say(json.dumps([one.model_dump() for one in entries], indent=2) if as_json else table(rows))


def _deploying(connections: Connections) -> DeployStatus | None:
    found = Agent(connections.main).call(lock.activity)
    return DeployStatus(found.who, as_iso(found.since), found.step or "preparing") if found else None


def _under_way(deploy: DeployStatus) -> str:
    return f"a deploy is under way, by {deploy.by} since {as_shown(deploy.since)}: {deploy.step}"


def _gather(
    connections: Connections, state: State, release: Release, deploying: DeployStatus | None
) -> tuple[Status, list[Problem]]:
    live, planned, machines = release.plan_for(connections.host), plan_if_it_can(connections.host), {}
    for machine in (one for one in live.machines if connections.reaches(one.name)):
        runtimes = sorted({str(layout.RUNTIMES / worker.runtime) for worker in machine.workers})
        asked = question(probe.units, []) | question(probe.unpatched, runtimes) | question(probe.canary)
        machines[machine.name] = Agent(connections[machine.name]).ask(asked)
    machines[MAIN].state = state.text
    seen = sample(connections, [one for one in live.services if one.machine in machines])
    stopped, first = Situation(machines).stopped, live.models[0]
    wanted, main = Release.of(state.completing(planned)) if planned else None, Agent(connections.main)
    canaries = [facts.canary for facts in machines.values() if facts.canary and not stopped]
    faults = usage.proxy_faults(main, live)
    report = Status(
        release=release.id,
        previous=state.previous.id if state.previous else None,
        planned=wanted.id if wanted else None,
        changes=HistoryEntry.of(wanted, release).changes if wanted and wanted.id != release.id else [],
        deploying=deploying,
        sglrig=release.sglrig,
        stopped=stopped,
        models=[ModelStatus(one.name, one.profile) for one in live.models],
        model=first.name,
        profile=first.profile,
        runtime=first.workers[0].runtime,
        commits=live.commits,
        patches="changed" if any(facts.unpatched for facts in machines.values()) else "intact",
        stand_in=live.stand_in,
        url=f"{live.url}/v1",
        client_url=f"{live.client_url}/v1",
        replaces=list(state.replaced),
        services=[_service(service, seen, canaries, faults is not None) for service in live.services],
        canary=_canary(canaries),
        rates=main.call(probe.recent_rates, f"{live.router.counts_url}/rates") if faults is not None else [],
        keys=[],
    )
    problems = [error.problems[0] for error in connections.unreachable.values()]
    problems += _problems(live, release, machines, report)
    try:
        report.keys = usage.key_reports(main, live)
    except Failed as error:
        problems += error.problems
    try:
        is_ready = all(one.state == "ready" for one in report.services)
        report.kernels = _kernels(connections, live) if is_ready else None
    except Failed as error:
        problems += error.problems
    hint = "free some space, or fix that file or move it away. What the router still holds is then written"
    problems += [Problem(fault, hint) for fault in faults or ()]
    hint = (
        f"the canary tries again each minute. Check the URL in {live.file}, and that {live.ssh} can reach it"
    )
    problems += [Problem(fault, hint) for one in canaries for fault in one.undelivered]
    if facts_of(release.text_of(live.router)).user == layout.ROUTER_USER:
        problems += readable_key_problems(connections.main, live, layout.USER)
    return report, problems


def _problems(live: Plan, release: Release, machines: dict[str, Facts], report: Status) -> Iterator[Problem]:
    under_way = _under_way(report.deploying) if report.deploying else ""
    file, target = live.file, machines[MAIN].units.get(layout.TARGET)
    texts = {one: {name: unit.text for name, unit in facts.units.items()} for one, facts in machines.items()}
    if any(not release.units[machine].items() <= own.items() for machine, own in texts.items()):
        yield Problem("the host's units are not this release's", under_way or "a deploy was cut short")
    if report.stopped:
        yield Problem(f"{live.ssh} was stopped on purpose", f"to start it: {hints.command('start', file)}")
    elif late := [one.name for one in report.services if one.state != "ready"]:
        yield Problem(f"not ready: {', '.join(late)}", under_way or hints.command("logs", file, late[0]))
    if not report.stopped and target and not target.links:
        yield Problem("the services would not start at boot", hints.command("start", file))
    for runtime, names in (pair for facts in machines.values() for pair in facts.unpatched.items()):
        hint = f"delete {runtime} on the host, and deploy again"
        yield Problem("the runtime's patched files were changed", hint, "\n".join(names))
    for line in report.canary.problems if report.canary else ():
        yield Problem(f"the canary says: {line}", hints.command("verify", file))
    for one in report.rates:
        if one.draft_steps >= _JUDGED_STEPS and (one.tokens_per_step or 0) < _DEAD_DRAFT:
            said = f"the draft of {one.model} is hardly ever accepted, and so only slows it down"
            yield Problem(said, hints.command("verify", file))


def _kernels(connections: Connections, live: Plan) -> str:
    proofs = {one.name: prove_live(live, one, reports_on(connections, one)) for one in live.models}
    named = "; ".join(f"{name}: {proof}" for name, proof in proofs.items())
    return named if len(set(proofs.values())) > 1 else proofs[live.models[0].name]


def _service(
    service: Service, facts: Facts, canaries: list[CanaryReport], proxy_answers: bool
) -> ServiceStatus:
    unit = facts.units.get(service.unit, Unit(active="unreachable"))
    state = "restarting" if unit.sub == "auto-restart" else "starting" if unit.alive else unit.active
    if unit.running:
        answers = service.ready_url in facts.answering and (proxy_answers or service.role != "router")
        state = _stuck(service.name, unit, canaries) or ("ready" if answers else "not ready")
    fields = service.model_dump(include={"name", "role", "port", "gpus", "machine"})
    model = service.model_name if isinstance(service, Worker) else None
    return ServiceStatus(**fields, state=state, restarts=unit.restarts, model=model)


def _stuck(name: str, unit: Unit, canaries: list[CanaryReport]) -> str:
    """Returns what the canary finds of this start of a worker, which still passes its health check."""
    found = [one for report in canaries for one in report.problems if one.service == name]
    kinds = {one.kind for one in found if one.run in ("", unit.invocation)}
    is_withdrawn = any(name in report.withdrawn for report in canaries)
    return "frozen" if "frozen" in kinds else "stalled" if "transfer" in kinds or is_withdrawn else ""


def _canary(reports: list[CanaryReport]) -> CanaryStatus | None:
    if not reports:
        return None
    age = round(max(report.age for report in reports))
    found = [f"{one.service}: {one.detail}" for report in reports for one in report.problems]
    return CanaryStatus(
        age_seconds=age,
        passed=[name for name, fault in reports[0].checks.items() if not fault],
        busy=reports[0].busy,
        problems=list(dict.fromkeys([*found, f"nothing, for {age} s"] if age > _STALE_SECONDS else found)),
        restarts={name: count for report in reports for name, count in report.restarts.items()},
        open_ports=[name for report in reports for name in report.open],
        warnings=[f"{one.service}: {one.detail}" for one in reports[0].warnings if one.kind == "share"],
    )


def _as_text(report: Status) -> str:
    rows = {
        "release": report.release + (f", after {report.previous}" if report.previous else ""),
        "sglrig": f"deployed by {report.sglrig or 'an earlier one'}; this is {version()}",
        "state": report.stopped and "stopped on purpose",
        "deploy": report.deploying and _under_way(report.deploying),
        "model": "; ".join(f"{one.name}, profile {one.profile}" for one in report.models),
        "commit": "; ".join(f"{commit} of {model}" for model, commit in report.commits.items()),
        "runtime": f"{report.runtime}, patches {report.patches}",
        "workers": report.stand_in and STAND_IN,
        "kernels": report.kernels,
        "speed": "; ".join(_rates_as_text(one, bool(report.models[1:])) for one in report.rates),
        "url": report.client_url,
        "replaces": " ".join(report.replaces),
        "canary": not report.stopped and "has not run",
    }
    if canary := report.canary:
        verdict = "failing" if canary.problems else "busy" if canary.busy else "ok"
        rows["canary"] = (
            f"{verdict}, {canary.age_seconds} s ago; passed: {', '.join(canary.passed) or 'nothing'}"
        )
        rows["odd"] = "; ".join(canary.warnings)
    services: list[tuple[object, ...]] = [("SERVICE", "STATE", "PORT", "RESTARTS", "GPUS")]
    for one in report.services:
        where = (",".join(map(str, one.gpus)) or "-") + (f" on {one.machine}" if one.machine else "")
        where += f", for {one.model}" if one.model and report.models[1:] else ""
        services.append((one.name, one.state, one.port, one.restarts, where))
    tables = [table(row for row in rows.items() if row[1]), table(services), usage.as_table(report.keys)]
    return "\n\n".join(filter(None, tables))


def _rates_as_text(rates: Rates, is_named: bool) -> str:
    draft = f", {rates.tokens_per_step:.1f} tokens for each draft step" if rates.tokens_per_step else ""
    whose = f" of {rates.model}" if is_named else ""
    return (
        f"{rates.cached_share:.0%} of the prompts cached{draft}, in the last {rates.answers} answers{whose}"
    )
