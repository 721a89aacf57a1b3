"""Has the new release's own parsers judge its flags, while the old one still serves."""

import json
from collections.abc import Sequence

from sglrig.console import note, step
from sglrig.deploy.units import helper
from sglrig.errors import Failed, tail
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.plan import Plan, Service
from sglrig.runtime import launch


def check_flags(connection: Connection, plan: Plan, services: Sequence[Service]) -> None:
    for runtime in plan.runtimes:
        if own := [service for service in services if plan.runtime_of(service) == runtime]:
            _check(connection, plan.in_runtime(runtime), own)


def _check(connection: Connection, plan: Plan, services: Sequence[Service]) -> None:
    judge = "smg" if services[0].role == "router" else f"SGLang {plan.sglang}"
    environment = launch.environment(services[0], layout.RUNTIMES / plan.runtime)
    argv = [
        "runuser",
        "-u",
        layout.USER,
        "--",
        "env",
        "-C",
        "/",
        *(f"{k}={v}" for k, v in environment.items()),
    ]
    with step(f"Parse the flags with {judge}"):
        lines = json.dumps({service.name: service.argv for service in services})
        result = connection.run([*argv, *helper(plan, "flags")], lines, timeout=600)
    if result.returncode:
        # Importing SGLang can fail for want of a free card. The switch has its own way back.
        note("warning: the parser did not run, so the flags are judged when the services start")
        note("\n".join(f"  | {line}" for line in tail(result.stderr, 3).splitlines()))
    elif complaints := json.loads(result.stdout.splitlines()[-1]):
        raise Failed(
            f"{judge} does not take these flags",
            f"correct them in {plan.file}. No service was touched",
            tail("\n".join(f"{name}: {complaint}" for name, complaint in complaints.items())),
        )
