"""Opens a host or a URL as a target for `verify` and `bench`, through tunnels where it needs them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.probe import machine
from sglrig.agent.system import read
from sglrig.base.console import note
from sglrig.base.errors import Refused
from sglrig.host import records
from sglrig.host.capacity import as_last_seen
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.state import read_state
from sglrig.plan import HostRef, Plan, make_plan, read_ref
from sglrig.plan.model import LOCAL, MAIN
from sglrig.verify.endpoint import Address, Endpoint, Expected, base_url
from sglrig.verify.key import VARIABLE, api_key


@contextmanager
def open_endpoint(name: str, ssh: str | None = None, model: str | None = None) -> Iterator[Endpoint]:
    """Yields the target for that model, or else for the first."""
    with open_endpoints(name, ssh, model) as endpoints:
        yield endpoints[0]


@contextmanager
def open_endpoints(name: str, ssh: str | None = None, model: str | None = None) -> Iterator[list[Endpoint]]:
    """Yields a target for each of a host's models, or only for the one that is named."""
    if is_url(name):
        if ssh is not None:
            raise Refused("--ssh goes with a host, and this is a URL", "leave it out")
        yield [Endpoint(Address(base_url(name)))]
        return
    with as_served(read_ref(name, ssh)) as (plan, connections), ExitStack() as stack:
        parts = plan.by_model()
        if model is not None:
            parts = [next((part for part in parts if part.model.name == model), parts[0])]
        yield [stack.enter_context(endpoint_of(part, connections)) for part in parts]


def is_url(name: str) -> bool:
    if "://" not in name and name.rpartition(":")[2].partition("/")[0].isdecimal() and ":" in name:
        raise Refused(f"{name!r} is neither a host nor a URL", f"write http://{name}")
    return "://" in name


@contextmanager
def as_served(host: HostRef) -> Iterator[tuple[Plan, Connections]]:
    """Yields the plan of what serves: a `sglrig run` of this file, or else the host's release."""
    running = plan_under_run(host) if host.ssh == LOCAL else None
    if not running and (host.ssh != LOCAL or layout.STATE.exists()):
        with Connections(host) as connections:
            is_readable = host.ssh != LOCAL or connections.reaches(MAIN)
            if is_readable and (release := read_state(connections.main).release):
                yield release.plan.known_as(host), connections
                return
        why = "no deploy has finished" if is_readable else "only root can read the release"
        note(f"warning: {why} on {host.ssh}, so its services are taken from {host.file}")
    plan = running or make_plan(str(Path(host.file).absolute()), host.ssh).for_each_model(as_last_seen)
    with Connections(host, as_root=False) as connections:
        yield plan, connections


@contextmanager
def announced(plan: Plan) -> Iterator[None]:
    """Tells other commands, until the block ends, that this process serves the plan."""
    records.save(plan, "running", {"process": _process(os.getpid()), "plan": plan.model_dump()})
    try:
        yield
    finally:
        records.save(plan, "running", {})


def plan_under_run(host: HostRef) -> Plan | None:
    record = records.load(host, "running")
    if not record.get("process") or record["process"] != _process(record["process"][0]):
        return None
    return Plan.model_validate(record["plan"]).known_as(host)


def _process(pid: int) -> list[object]:
    """Returns its id and the time of its start, since a killed run leaves its record, and ids come again."""
    return [pid, *read(f"/proc/{pid}/stat").rpartition(")")[2].split()[19:20]]


@contextmanager
def endpoint_of(plan: Plan, connections: Connections) -> Iterator[Endpoint]:
    """Yields the router and the workers, each through a tunnel. A worker on a dead machine is left out."""
    with ExitStack() as stack:
        if not api_key():
            stack.enter_context(hosts_key(plan, connections))
        *workers, router = (
            Address(
                f"http://{one.address}:{one.port}",
                stack.enter_context(connections[one.machine].forward(one.port, one.address)),
            )
            for one in plan.services
            if one.role == "router" or connections.reaches(one.machine)
        )
        yield Endpoint(router, Expected.of(plan.model), workers, plan, connections.main)


@contextmanager
def hosts_key(plan: Plan, connections: Connections) -> Iterator[None]:
    """Sends the host's own API key until the block ends, whatever is exported. Who can deploy can read it."""
    exported, path = os.environ.get(VARIABLE, ""), str(layout.API_KEY)
    if plan.exposed:
        os.environ[VARIABLE] = Agent(connections.main).call(machine.files, [path]).get(path, "")
    try:
        yield
    finally:
        os.environ[VARIABLE] = exported
