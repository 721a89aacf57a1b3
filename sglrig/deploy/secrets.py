"""Secrets go from the environment to a file on the host over SSH's stdin, and never through Ansible."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from sglrig.console import note
from sglrig.errors import Problem
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import Facts
from sglrig.plan import Plan
from sglrig.verify.key import VARIABLE, api_key

SHORTEST_KEY = 16
_STORE = """
umask 077 && mkdir -p -m 755 "${1%/*}" && cat > "$1.new" && chgrp "$2" "$1.new" && chmod 640 "$1.new" || exit
if cmp -s "$1.new" "$1"; then rm "$1.new"; else sync "$1.new" && mv "$1.new" "$1" && echo changed; fi
"""
_MAKE_ONE = f"export {VARIABLE}=$(openssl rand -hex 24)"


def key_problems(plan: Plan, facts: Facts | None) -> Iterator[Problem]:
    """A host keeps its key, so only the first deploy needs one. Without facts there is no host."""
    if not plan.exposed:
        return
    if not api_key() and not (facts and str(layout.API_KEY) in facts.existing):
        yield Problem("router.expose is set, and there is no API key", _MAKE_ONE)
    elif 0 < len(api_key()) < SHORTEST_KEY:
        yield Problem(f"{VARIABLE} has fewer than {SHORTEST_KEY} characters", _MAKE_ONE)


def store_key(connection: Connection, plan: Plan) -> bool:
    if not (plan.exposed and api_key()):
        return False
    changed = "changed" in connection.output(
        ["sh", "-c", _STORE, "-", str(layout.API_KEY), layout.USER], api_key()
    )
    if changed:
        note(f"Stored {VARIABLE} as the host's API key. It is in force at once.")
    return changed


@contextmanager
def hub_token(connection: Connection) -> Iterator[list[str]]:
    """Yields the unit properties that hand HF_TOKEN to a job. It is on the host only for that time."""
    token = os.environ.get("HF_TOKEN", "").strip()
    if not token:
        yield []
        return
    connection.output(["sh", "-c", _STORE, "-", str(layout.HUB_TOKEN), "root"], token)
    try:
        yield [f"LoadCredential=hub-token:{layout.HUB_TOKEN}"]
    finally:
        connection.run(["rm", "-f", str(layout.HUB_TOKEN)])
