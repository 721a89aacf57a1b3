"""The host's file of named keys. It holds only their digests, and the proxy reads it at each change.

A key that expires stands apart from the others, under `expiring`. A release that knows no expiry then refuses
it, where it would have taken it for ever.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from sglrig.agent import layout, secrets
from sglrig.agent.protocol import decode, encode, remote
from sglrig.agent.router.keys import tag_of
from sglrig.agent.stored import load


@dataclass
class NamedKey:
    sha256: str
    limit: int | None  # of requests at once
    added: str  # an ISO date
    expires: float | None = None
    tag: str = ""  # its first predecessor's, so that it keeps that one's cache and stored responses


@dataclass
class RetiredKey:
    """A key that was revoked or replaced. It is kept so that whoever sends it can be told."""

    name: str
    sha256: str
    until: float
    fate: str


@dataclass
class KeyFile:
    keys: dict[str, NamedKey]
    expiring: dict[str, NamedKey] = field(default_factory=dict)
    retired: list[RetiredKey] = field(default_factory=list)
    format: int = 1


@remote
def key_file() -> KeyFile:
    """Returns the file, with the keys that expire among the others."""
    path = layout.NAMED_KEYS
    stored: KeyFile = (
        load(path, path.read_bytes(), partial(decode, KeyFile)) if path.exists() else KeyFile({})
    )
    return KeyFile(stored.keys | stored.expiring, retired=stored.retired)


@remote
def add_key(name: str, key: NamedKey) -> bool:
    """Returns False if the name is taken."""
    with _editing() as file:
        return file.keys.setdefault(name, key) is key


@remote
def change_key(name: str, changes: dict[str, float | None]) -> bool:
    """Sets its `limit` or when it `expires`. Like the next two, it returns False if there is no such key."""
    with _editing() as file:
        if name in file.keys:
            file.keys[name] = replace(file.keys[name], **changes)  # type: ignore[arg-type]
        return name in file.keys


@remote
def rotate_key(name: str, sha256: str, overlap_seconds: float) -> bool:
    with _editing() as file:
        if old := file.keys.get(name):
            _retire(file, name, time.time() + overlap_seconds, "replaced")
            file.keys[name] = replace(old, sha256=sha256, tag=old.tag or tag_of(old.sha256))
        return bool(old)


@remote
def revoke_key(name: str) -> bool:
    with _editing() as file:
        if exists := name in file.keys:
            _retire(file, name, time.time(), "revoked")
        return exists


def _retire(file: KeyFile, name: str, until: float, fate: str) -> None:
    """Ends a key at that time, and no predecessor of it any later."""
    for earlier in file.retired:
        if earlier.name == name and earlier.until > until:
            earlier.until, earlier.fate = until, fate
    file.retired.append(RetiredKey(name, file.keys.pop(name).sha256, until, fate))


@contextmanager
def _editing() -> Iterator[KeyFile]:
    """Has a lock of its own, so that a key can be revoked in the middle of a deploy."""
    folder = os.open(secrets.folder(), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield (file := key_file())
        lasting = {name: key for name, key in file.keys.items() if not key.expires}
        expiring = {name: key for name, key in file.keys.items() if key.expires}
        secrets.store_for_the_router(str(layout.NAMED_KEYS), encode(KeyFile(lasting, expiring, file.retired)))
    finally:
        os.close(folder)
