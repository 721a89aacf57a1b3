"""The probe's questions about what sglrig has put on a machine."""

import hashlib
from functools import partial

from sglrig.agent import layout
from sglrig.agent.messages import Desired
from sglrig.agent.probe.facts import Facts
from sglrig.agent.probe.machine import units
from sglrig.agent.protocol import decode, remote
from sglrig.agent.stored import load
from sglrig.agent.system import read, systemctl


def digest_of_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest() if key else ""


@remote
def state() -> str | None:
    return layout.STATE.read_text("utf-8") if layout.STATE.exists() else None


def pending() -> Desired | None:
    path = layout.PENDING
    return load(path, path.read_bytes(), partial(decode, Desired)) if path.exists() else None


@remote
def observe(others: list[str]) -> Facts:
    """Returns all that `steps()` needs. `others` are units that are not sglrig's."""
    jobs = systemctl("list-units", "--plain", "--no-legend", "--state=active,activating", *layout.CARD_JOBS)
    stored = [*layout.RUNTIMES.glob("[!.]*"), *layout.FILES.glob("[!.]*"), *layout.OWNED]
    return Facts(
        pending=pending(),
        units=units(others),
        state=state(),
        jobs=[line.split()[0] for line in jobs.splitlines()],
        stored=[str(path) for path in stored if path.exists()],
        key_digest=digest_of_key(read(layout.API_KEY).strip()),
    )
