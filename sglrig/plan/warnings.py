"""What a plan allows, and its owner is unlikely to want."""

from collections.abc import Iterator
from pathlib import Path

from sglrig.plan.model import Plan
from sglrig.plan.ports import EPHEMERAL

_LAST_EPHEMERAL = 60999


def plan_warnings(plan: Plan) -> Iterator[str]:
    if EPHEMERAL <= (port := plan.router.port) <= _LAST_EPHEMERAL:
        yield (
            f"{plan.file}: router.port {port} is one that Linux hands to outgoing connections, so the router "
            f"may fail to bind it. Use one below {EPHEMERAL}, or list it in net.ipv4.ip_local_reserved_ports"
        )
    for source in sorted({one for model in plan.models for one in model.downloads}):
        if any((beside / source[:255]).is_dir() for beside in (Path(plan.file).parent, Path())):
            yield f"{plan.file}: {taken_for_a_hub_id(source)}"


def taken_for_a_hub_id(source: str) -> str:
    return f"{source} is taken for a hub id. If it is a folder, give its full path on the host, from /"
