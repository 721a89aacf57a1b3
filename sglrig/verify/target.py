"""What is asked, and what is expected of it: from a host's plan, or from a URL and flags."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from sglrig.capacity import last_capacity
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.state import stored_state
from sglrig.errors import Refused
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import ask
from sglrig.plan import Plan, make_plan
from sglrig.plan.model import NO_PROFILE, Model
from sglrig.verify.key import VARIABLE, api_key

_ROUTES = ("/chat/completions", "/models", "/v1")


@dataclass(frozen=True)
class Address:
    url: str  # as its owner knows it
    tunnel: str = ""  # where it is reached from here, if that differs


@dataclass(frozen=True)
class Expected:
    model: str | None = None  # None: the first that the server lists
    thinks: bool = True
    calls_tools: bool = True
    efforts: list[str] | None = None  # None: those of the shipped profile that has this model
    concurrency: int = 4
    prompt_tokens: int = 24_000  # a coding agent's instructions, tools and first few files
    output_tokens: int = 32_000  # what opencode and Claude Code reserve for an answer

    @classmethod
    def of(cls, model: Model) -> "Expected":
        return cls(model.name, model.thinks, model.calls_tools, model.efforts)


@dataclass(frozen=True)
class Target:
    address: Address
    expected: Expected = Expected()
    workers: list[Address] = field(default_factory=list)  # none: those that the router lists
    plan: Plan | None = None
    connection: Connection | None = None


@contextmanager
def open_target(name: str, ssh: str | None = None) -> Iterator[Target]:
    if "://" in name:
        if ssh is not None:
            raise Refused("--ssh goes with a host, and this is a URL", "leave it out")
        yield Target(Address(base_url(name)))
        return
    if name.rpartition(":")[2].partition("/")[0].isdecimal() and ":" in name:
        raise Refused(f"{name!r} is neither a host nor a URL", f"write http://{name}")
    plan = make_plan(name, ssh)
    with Fleet(plan, as_root=False) as fleet, plans_target(_as_served(plan, fleet), fleet) as target:
        yield target


def _as_served(plan: Plan, fleet: Fleet) -> Plan:
    """Without a profile, what is expected of the model is what SGLang detected when it was started."""
    if plan.profile != NO_PROFILE:
        return plan
    if fleet.main.is_local and not os.access(layout.STATE, os.R_OK):  # under `sglrig run`
        capacity = last_capacity(plan)
        return plan.with_detected(capacity.detected if capacity else None)
    return stored_state(ask(fleet.main, files=[[layout.STATE]])).completing(plan)


@contextmanager
def plans_target(plan: Plan, fleet: Fleet) -> Iterator[Target]:
    """The router and the workers, each through a tunnel."""
    if plan.exposed and not api_key():  # whoever can deploy can read it
        os.environ[VARIABLE] = ask(fleet.main, files=[[layout.API_KEY]]).files.get(str(layout.API_KEY), "")
    with ExitStack() as stack:
        *workers, router = (
            Address(
                f"http://{one.address}:{one.port}",
                stack.enter_context(fleet[one.machine].forward(one.port, one.address)),
            )
            for one in plan.services
        )
        yield Target(router, Expected.of(plan.model), workers, plan, fleet.main)


def base_url(typed: str) -> str:
    """With or without /v1, as a client's configuration has it."""
    example = "write it as in http://127.0.0.1:30000"
    try:
        parts = urlsplit(typed.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise Refused("the URL's host or port is not valid", example) from None
    if "@" in parts.netloc or parts.query:
        raise Refused("the URL holds a login or a query, which would be printed", f"put a key in {VARIABLE}")
    if not sound or " " in typed.strip() or not typed.strip().isprintable():
        raise Refused(f"{typed!r} is not an http or https URL", example)
    path = parts.path.rstrip("/")
    for route in _ROUTES:
        path = path.removesuffix(route)
    return f"{parts.scheme}://{parts.netloc}{path}"
