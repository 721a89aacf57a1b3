"""Opens a host or a URL as an endpoint for `verify` and `bench`, through tunnels where it needs them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.probe import machine
from sglrig.agent.system import read
from sglrig.base.console import warn
from sglrig.base.errors import Refused
from sglrig.host.capacity import as_last_seen
from sglrig.host.records import Records
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, read_state
from sglrig.plan import make_plan
from sglrig.plan.files import read_ref
from sglrig.plan.model import LOCAL, MAIN, HostRef, Model, Plan
from sglrig.verify.endpoint import Address, Endpoint, Expected, base_url
from sglrig.verify.key import api_key


@contextmanager
def open_endpoint(name: str, ssh: str | None = None, model: str | None = None) -> Iterator[Endpoint]:
    """Yields the endpoint for that model, or else for the first."""
    with open_endpoints(name, ssh, model) as endpoints:
        yield endpoints[0]


@contextmanager
def open_endpoints(name: str, ssh: str | None = None, model: str | None = None) -> Iterator[list[Endpoint]]:
    """Yields an endpoint for each of a host's models, or only for the one that is named."""
    key = api_key()
    if is_url(name):
        if ssh is not None:
            raise Refused("--ssh goes with a host, and this is a URL", "leave it out")
        yield [Endpoint(Address(base_url(name), key=key))]
        return
    host = read_ref(name, ssh)
    with as_served(host) as (release, connections), ExitStack() as stack:
        plan = release.plan_for(host)
        named = [one for one in plan.models if model in (None, one.name)] or plan.models[:1]
        yield [stack.enter_context(endpoint_of(plan, one, connections, key, release.id)) for one in named]


def is_url(name: str) -> bool:
    if "://" not in name and name.rpartition(":")[2].partition("/")[0].isdecimal() and ":" in name:
        raise Refused(f"{name!r} is neither a host nor a URL", f"write http://{name}")
    return "://" in name


@contextmanager
def as_served(host: HostRef) -> Iterator[tuple[Release, Connections]]:
    """Yields what serves: a `sglrig run` of this file, or else the host's release."""
    running = plan_under_run(host) if host.ssh == LOCAL else None
    if not running and (host.ssh != LOCAL or layout.STATE.exists()):
        with Connections(host) as connections:
            is_readable = host.ssh != LOCAL or connections.reaches(MAIN)
            if is_readable and (release := read_state(connections).release):
                yield release, connections
                return
        why = "no deploy has finished" if is_readable else "only root can read the release"
        warn(f"{why} on {host.ssh}, so its services are taken from {host.file}")
    plan = running or as_last_seen(make_plan(str(Path(host.file).absolute()), host.ssh))
    with Connections(host, as_root=False) as connections:
        yield Release.of(plan), connections


@contextmanager
def announced(plan: Plan) -> Iterator[None]:
    """Tells other commands, until the block ends, that this process serves the plan."""
    Records.of(plan).save("running", {"process": _process(os.getpid()), "plan": plan.model_dump()})
    try:
        yield
    finally:
        Records.of(plan).save("running", {})


def plan_under_run(host: HostRef) -> Plan | None:
    record = Records.of(host).load("running")
    if not record.get("process") or record["process"] != _process(record["process"][0]):
        return None
    return Plan.model_validate(record["plan"])


def _process(pid: int) -> list[object]:
    """Returns its id and the time of its start, since a killed run leaves its record, and ids come again."""
    return [pid, *read(f"/proc/{pid}/stat").rpartition(")")[2].split()[19:20]]


@contextmanager
def endpoint_of(
    plan: Plan, model: Model, connections: Connections, key: str = "", release: str | None = None
) -> Iterator[Endpoint]:
    """Yields the router and the workers, each through a tunnel. A worker on a dead machine is left out.

    Without `key`, it takes the host's own. Whoever can deploy can read that.
    """
    if plan.exposed and not key:
        key = "".join(Agent(connections.main).call(machine.files, [str(layout.API_KEY)]).values())
    with ExitStack() as stack:
        router, *workers = (
            Address(
                f"http://{one.address}:{one.port}",
                stack.enter_context(connections[one.machine].forward(one.port, one.address)),
                key.strip(),
            )
            for one in (plan.router, *model.workers)
            if one.role == "router" or connections.reaches(one.machine)
        )
        yield Endpoint(router, Expected.of(model, plan.router), workers, plan, model, release)
