"""Asks a machine for the facts that preflight judges."""

from typing import Any

from sglrig.agent.probe import machine as host_probe
from sglrig.agent.probe.facts import Facts
from sglrig.host.remote.agent import Agent, question
from sglrig.host.remote.connection import Connection
from sglrig.plan.model import Machine
from sglrig.runtime.system import deploy_needs, system_needs


def survey(connection: Connection, machine: Machine, reader: str | None, **more: list[Any]) -> Facts:
    """Returns the facts. `reader` is the service user in a deploy, and None under `sglrig run`.

    A deploy tries the weights later, inside a worker's sandbox.
    """
    ports = [port for service in machine.services for port in (service.port, *service.other_ports)]
    needs, asked = system_needs(machine.plan.card.device), question(host_probe.system)
    if reader is None:
        asked |= question(host_probe.unreadable, machine.weights)
    else:
        ports += machine.monitoring.ports
        needs |= deploy_needs(bool(machine.monitoring.prometheus_port), bool(machine.monitoring.grafana_port))
    if machine.cards:
        asked |= question(host_probe.gpus)
    return Agent(connection).ask(
        asked | question(host_probe.missing_packages, needs) | question(host_probe.ports, ports) | more
    )
