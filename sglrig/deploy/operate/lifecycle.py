"""`stop`, `start` and `restart`. Each acts on the release that the host has, and not on the host file."""

import time

from sglrig.agent.probe import machine as probe
from sglrig.agent.steps import steps
from sglrig.base import hints
from sglrig.base.console import note, say, step
from sglrig.base.errors import Failed, Refused
from sglrig.deploy import preview
from sglrig.deploy.commands import put_in_service, refuse_unless_it_can_start
from sglrig.deploy.free_cards import refuse_if_stopped
from sglrig.deploy.goals import Situation, restart_goal, stop_goal
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.operate.selection import units_named
from sglrig.deploy.transaction import change, observe
from sglrig.host.clients import directions
from sglrig.host.preflight.machine import holder_name
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, deployed, deployed_plan
from sglrig.plan.model import HostRef, Plan

FREE_SECONDS = 60  # the driver can take a while to release the memory of a process that has ended


def stop(ref: HostRef) -> None:
    with Connections(ref, lock=True) as connections:
        live = deployed_plan(connections)
        host = RemoteHost(connections, live, needs_all=False)
        now = observe(host)
        change(host, now, stop_goal(now), host.verifying)
        for machine in now.machines:
            if cards := live.on(machine).cards:
                wait_until_free(connections[machine], cards)
        if dead := [machine for machine in live.addresses if machine not in now.machines]:
            raise Failed(
                f"{', '.join(dead)} does not answer, and may still run its workers. The rest is stopped",
                f"when it is back, run: {hints.command('stop', ref.file)}",
            )
    say(f"{ref.ssh} stays stopped, after a reboot too. To start it: {hints.command('start', ref.file)}")


def wait_until_free(connection: Connection, cards: list[int], seconds: float = FREE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    with step(f"Wait for the cards of {connection.target} to be free"):
        while True:
            seen = Agent(connection).call(probe.gpus)
            if seen.error:
                raise Failed("the services are stopped, but their cards cannot be read", evidence=seen.error)
            if not (held := [card for card in seen.cards if card.index in cards and card.holders]):
                return
            if time.monotonic() >= deadline:
                raise Failed(
                    "the services are stopped, but their cards are not free",
                    "sglrig never kills a process that it did not start",
                    "\n".join(f"card {one.index}: {holder_name(one.holders[0])}" for one in held),
                )
            time.sleep(1)


def start(ref: HostRef) -> None:
    with Connections(ref, lock=True) as connections:
        release = deployed(connections)
        refuse_unless_it_can_start(connections, release)
        put_in_service(connections, release)
    say(f"Release {release.id} is serving.")
    say(directions(release.plan_for(ref)))


def restart(ref: HostRef, service: str | None) -> None:
    with Connections(ref, lock=True) as connections:
        release = deployed(connections)
        host = RemoteHost(connections, release.plan_for(ref), quiet=True)
        now = observe(host)
        refuse_if_stopped(now, ref)
        if not (units := _units_to_restart(release, host.plan, service, now)):
            raise Refused(
                f"{service} does not run on {ref.ssh}", f"{hints.command('status', ref.file)} lists what does"
            )
        goal = restart_goal(now, units)
        for line in preview.restarts(steps(now.machines, goal), ref.ssh):
            note(line)
        change(host, now, goal, host.verifying)
    say(f"Restarted {service or 'the services'}, and release {release.id} passed the smoke test.")


def _units_to_restart(release: Release, plan: Plan, service: str | None, now: Situation) -> list[str]:
    named = [one.unit for one in plan.services]
    if service:
        named = [unit for own in units_named(plan, service).values() for unit in own]
    deployed_units = {unit for machine in now.machines for unit in release.units.get(machine, ())}
    return [unit for unit in named if unit in deployed_units]
