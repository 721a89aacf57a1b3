"""Asks a machine for the facts that preflight judges."""

from typing import Any

from sglrig.agent.probe import machine
from sglrig.agent.probe.facts import Facts
from sglrig.host.remote.agent import Agent, question
from sglrig.host.remote.connection import Connection
from sglrig.plan import Plan
from sglrig.runtime.system import deploy_needs, system_needs


def survey(connection: Connection, plan: Plan, reader: str | None, **more: list[Any]) -> Facts:
    """Returns the facts. `reader` is the service user in a deploy, and None under `sglrig run`.

    A deploy tries the weights later, inside a worker's sandbox.
    """
    ports = [port for service in plan.services for port in (service.port, *service.other_ports)]
    needs, asked = system_needs(plan.card.device), question(machine.system)
    if reader is None:
        asked |= question(machine.unreadable, plan.weights)
    elif plan.watch:
        ports += plan.watch.ports
        needs |= deploy_needs(bool(plan.watch.prometheus_port), bool(plan.watch.grafana_port))
    if any(service.gpus for service in plan.services):
        asked |= question(machine.gpus)
    return Agent(connection).ask(
        asked | question(machine.missing_packages, needs) | question(machine.ports, ports) | more
    )
