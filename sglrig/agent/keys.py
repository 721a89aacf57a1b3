"""The host's file of named keys. It holds only their digests, and the proxy reads it at each change."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sglrig.agent import layout, secrets
from sglrig.agent.protocol import decode, encode, remote
from sglrig.agent.stored import load


@dataclass
class NamedKey:
    sha256: str
    limit: int | None  # of requests at once
    added: str  # an ISO date


@remote
def named_keys() -> dict[str, NamedKey]:
    if not layout.NAMED_KEYS.exists():
        return {}
    path = layout.NAMED_KEYS
    return load(path, path.read_bytes(), lambda document: dict(decode(dict[str, NamedKey], document["keys"])))


@remote
def add_key(name: str, key: NamedKey) -> bool:
    """Returns False if the name is taken."""
    with _editing() as keys:
        return keys.setdefault(name, key) is key


@remote
def revoke_key(name: str) -> bool:
    """Returns False if there is no such key."""
    with _editing() as keys:
        return keys.pop(name, None) is not None


@contextmanager
def _editing() -> Iterator[dict[str, NamedKey]]:
    """Has a lock of its own, so that a key can be revoked in the middle of a deploy."""
    folder = os.open(secrets.folder(), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield (keys := named_keys())
        secrets.store_for_the_router(str(layout.NAMED_KEYS), encode({"format": 1, "keys": keys}))
    finally:
        os.close(folder)
