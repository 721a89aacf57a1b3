"""Opens a host or a URL as a target for `verify` and `bench`, through tunnels where it needs them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sglrig.agent import layout
from sglrig.agent.probe import machine
from sglrig.capacity import as_last_seen
from sglrig.deploy.state import read_state
from sglrig.errors import Refused
from sglrig.plan import Plan, make_plan
from sglrig.plan.model import NO_PROFILE
from sglrig.remote.agent import Agent
from sglrig.remote.fleet import Fleet
from sglrig.verify.key import VARIABLE, api_key
from sglrig.verify.target import Address, Expected, Target, base_url


@contextmanager
def open_target(name: str, ssh: str | None = None, model: str | None = None) -> Iterator[Target]:
    """Yields the target for that model, or else for the first."""
    with open_targets(name, ssh, model) as targets:
        yield targets[0]


@contextmanager
def open_targets(name: str, ssh: str | None = None, model: str | None = None) -> Iterator[list[Target]]:
    """Yields a target for each of a host's models, or only for the one that is named."""
    if is_url(name):
        if ssh is not None:
            raise Refused("--ssh goes with a host, and this is a URL", "leave it out")
        yield [Target(Address(base_url(name)))]
        return
    plan = make_plan(name, ssh)
    with Fleet(plan, as_root=False) as fleet, ExitStack() as stack:
        parts = _as_served(plan, fleet).by_model()
        if model is not None:
            parts = [next((part for part in parts if part.model.name == model), parts[0])]
        yield [stack.enter_context(plans_target(part, fleet)) for part in parts]


def is_url(name: str) -> bool:
    if "://" not in name and name.rpartition(":")[2].partition("/")[0].isdecimal() and ":" in name:
        raise Refused(f"{name!r} is neither a host nor a URL", f"write http://{name}")
    return "://" in name


def _as_served(plan: Plan, fleet: Fleet) -> Plan:
    """Returns the plan with what SGLang detected at its start, which counts when there is no profile."""
    if all(part.profile != NO_PROFILE for part in plan.by_model()):
        return plan
    if fleet.main.is_local and not os.access(layout.STATE, os.R_OK):  # under `sglrig run`
        return plan.for_each_model(as_last_seen)
    return read_state(fleet.main).completing(plan)


@contextmanager
def plans_target(plan: Plan, fleet: Fleet) -> Iterator[Target]:
    """Yields the router and the workers, each through a tunnel. A worker on a dead machine is left out."""
    with ExitStack() as stack:
        if not api_key():
            stack.enter_context(hosts_key(plan, fleet))
        *workers, router = (
            Address(
                f"http://{one.address}:{one.port}",
                stack.enter_context(fleet[one.machine].forward(one.port, one.address)),
            )
            for one in plan.services
            if one.role == "router" or fleet.reaches(one.machine)
        )
        yield Target(router, Expected.of(plan.model), workers, plan, fleet.main)


@contextmanager
def hosts_key(plan: Plan, fleet: Fleet) -> Iterator[None]:
    """Sends the host's own API key until the block ends, whatever is exported. Who can deploy can read it."""
    exported, path = os.environ.get(VARIABLE, ""), str(layout.API_KEY)
    if plan.exposed:
        os.environ[VARIABLE] = Agent(fleet.main).call(machine.files, [path]).get(path, "")
    try:
        yield
    finally:
        os.environ[VARIABLE] = exported
