"""Secrets go from the environment to a file on the host over SSH's stdin, and never through Ansible."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from sglrig.agent import layout, secrets, systemd
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Delete
from sglrig.agent.probe.facts import Facts
from sglrig.base.errors import Problem
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.plan.model import Stack
from sglrig.verify.key import VARIABLE, api_key

SHORTEST_KEY = 16
_MAKE_ONE = f"export {VARIABLE}=$(openssl rand -hex 24)"


def key_problems(stack: Stack, facts: Facts | None, sets_key: bool = True) -> Iterator[Problem]:
    """Judges the exported key. A host keeps its own, so only the first deploy needs one."""
    if not stack.exposed:
        return
    key = api_key() if sets_key else ""
    if not key and not (facts and str(layout.API_KEY) in facts.existing):
        yield Problem("router.expose is set, and there is no API key", _MAKE_ONE)
    elif 0 < len(key) < SHORTEST_KEY:
        yield Problem(f"{VARIABLE} has fewer than {SHORTEST_KEY} characters", _MAKE_ONE)


@contextmanager
def hub_token(connection: Connection) -> Iterator[list[str]]:
    """Yields the unit properties that hand HF_TOKEN to a job. It is on the host only for that time."""
    token = os.environ.get("HF_TOKEN", "").strip()
    if not token:
        yield []
        return
    Agent(connection).call(secrets.store_for_root, str(layout.HUB_TOKEN), token)
    try:
        yield [f"LoadCredential=hub-token:{layout.HUB_TOKEN}"]
    finally:
        Agent(connection).call(systemd.delete, Delete(MAIN, [str(layout.HUB_TOKEN)]))
