"""Has the new release's own parsers judge its flags, while the old one still serves."""

from collections.abc import Sequence

from sglrig.agent import layout
from sglrig.agent.jobs import flags
from sglrig.base.console import step, warn
from sglrig.base.errors import Failed, tail
from sglrig.host.importing.flags import flags_named
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection, LeaseLost
from sglrig.plan.model import Plan, Service
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.plan.units.hardening import public_environment
from sglrig.runtime.custom import Custom


def check_flags(connection: Connection, plan: Plan, services: Sequence[Service]) -> None:
    for runtime in plan.runtimes:
        if own := [service for service in services if service.runtime == runtime]:
            _parse(connection, plan, own)


def _parse(connection: Connection, plan: Plan, services: Sequence[Service]) -> None:
    runtime = layout.RUNTIMES / services[0].runtime
    variables = [f"{name}={value}" for name, value in public_environment(services[0]).items()]
    python = ["runuser", "-u", layout.USER, "--", "env", "-C", "/", *variables, str(runtime / "bin/python")]
    agent = Agent(connection, 600, lambda words: [*python, *words])
    try:
        with step(f"Parse the flags with {_judge(plan, services[0])}"):
            complaints = agent.call(flags.complaints, {service.name: service.argv for service in services})
    except LeaseLost:
        raise
    except Failed as error:  # importing SGLang can fail for want of a free card
        warn(
            "the parser did not run, so the flags are judged when the services start",
            tail(error.problems[0].evidence, 3),
        )
        return
    _refuse(plan, services[0], [f"{name}: {complaint}" for name, complaint in complaints.items()])


def check_flag_names(plan: Plan, service: Service) -> None:
    """Judges the flags by name alone, for a host that does not have the parser yet."""
    if service.role != "router" and (plan.sglang != DEFAULT_SGLANG or plan.custom != Custom()):
        warn(f"the flags of {service.name} are judged only once a deploy has built its runtime")
        return
    complaints = []
    for name in service.flags:
        if len(flags_named("smg" if service.role == "router" else "sglang", name)) != 1:
            complaints.append(f"{service.name}: unrecognized arguments: --{name}")
    _refuse(plan, service, complaints)


def _judge(plan: Plan, service: Service) -> str:
    return "smg" if service.role == "router" else f"SGLang {plan.sglang}"


def _refuse(plan: Plan, service: Service, complaints: list[str]) -> None:
    if complaints:
        hint = f"correct them in {plan.file}. No service was touched"
        raise Failed(f"{_judge(plan, service)} does not take these flags", hint, tail("\n".join(complaints)))
