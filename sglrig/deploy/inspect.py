"""`status` and `logs`. Neither changes the host."""

import subprocess

from sglrig.console import say
from sglrig.deploy.change import change_to
from sglrig.deploy.kernels import prove_live, reports_on
from sglrig.deploy.reach import reach
from sglrig.deploy.readiness import look
from sglrig.deploy.state import Release, stored_state
from sglrig.errors import Failed, Refused
from sglrig.host import layout
from sglrig.host.facts import Facts, ask
from sglrig.plan import Plan, Service
from sglrig.plan.values import suggestion


def status(plan: Plan) -> None:
    """Reports on the release that the host has, which may be older than the host file."""
    with reach(plan) as connection:
        state = stored_state(ask(connection, files=[[layout.STATE]]))
        if state.release is None:
            raise Failed(f"no deploy has finished on {plan.ssh}", f"make deploy host={plan.file}")
        live = state.release.plan
        facts, reports = look(connection, live), reports_on(connection, live)
    say(f"release   {state.release.id}" + (f", after {state.previous.id}" if state.previous else ""))
    say(f"model     {live.model.name}, profile {live.profile}")
    say(f"runtime   {live.runtime}")
    say(f"url       {live.url}/v1")
    if state.replaced:
        say(f"replaces  {' '.join(state.replaced)}")
    say(f"\n{'SERVICE':<12}{'STATE':<12}{'PORT':<7}{'RESTARTS':<10}GPUS")
    conditions = {service.name: _condition(service, facts) for service in live.services}
    for service in live.services:
        restarts, gpus = facts.units[service.unit].restarts, ",".join(map(str, service.gpus)) or "-"
        say(f"{service.name:<12}{conditions[service.name]:<12}{service.port:<7}{restarts:<10}{gpus}")
    if Release.of(plan).id != state.release.id:
        say(f"\n{plan.file} plans another release than this one.")
    if change_to(state.release.units, facts).write:
        raise Failed(
            "the host's units are not this release's", "a deploy is under way, or was cut short: deploy again"
        )
    if late := [name for name, condition in conditions.items() if condition != "ready"]:
        raise Failed(f"not ready: {', '.join(late)}", f"make logs host={plan.file} service={late[0]}")
    say(f"\nkernels   {prove_live(live, reports)}")


def _condition(service: Service, facts: Facts) -> str:
    unit = facts.units[service.unit]
    if unit.running:
        return "ready" if service.ready_url in facts.answering else "not ready"
    return "restarting" if unit.sub == "auto-restart" else unit.active


def logs(plan: Plan, service: str | None, lines: int, follow: bool) -> None:
    argv = ["journalctl", "--all", "--no-pager", "--no-hostname", f"--lines={lines}", *["--follow"] * follow]
    argv += [f"--unit={unit}" for unit in _units(plan, service)]
    with reach(plan) as connection:
        command = connection.argv(argv)
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace"
        ) as reader:
            try:
                for line in reader.stdout or ():
                    say(line.rstrip("\n"))
            except BaseException:
                reader.terminate()
                raise
    if reader.returncode:
        raise Failed(f"journalctl failed on {plan.ssh}")


def _units(plan: Plan, wanted: str | None) -> list[str]:
    by_name: dict[str, list[str]] = {}
    for service in plan.services:
        for name in {service.name, service.name.partition("-")[0]}:
            by_name.setdefault(name, []).append(service.unit)
    if wanted is None:
        return [service.unit for service in plan.services]
    if wanted not in by_name:
        raise Refused(f"{plan.file} has no service {wanted!r}", suggestion(wanted, sorted(by_name)))
    return by_name[wanted]
