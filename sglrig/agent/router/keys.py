"""Says whose key a request carries. The files are looked at each time, so a change needs no restart."""

import hashlib
import hmac
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sglrig.agent.stored import load


@dataclass(frozen=True)
class Caller:
    name: str
    limit: int | None = None  # of requests at once
    tag: str = ""  # stands for a named key towards the workers. No other client can work it out
    until: float = math.inf
    fate: str = "expired"  # what became of it then: expired, was revoked or was replaced

    @property
    def refusal(self) -> str | None:
        if time.time() < self.until:
            return None
        return f"The key {self.name} {self.fate} on {time.strftime('%F at %T UTC', time.gmtime(self.until))}."


OWNER = Caller("default")  # who has the host's own key
ANONYMOUS = Caller("anonymous")
CANARY = "(canary)"  # in the counts. No key can have this name


def version_of(path: str) -> tuple[int, int, int] | None:
    """Returns something that differs after each change to the file."""
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size


class Keys:
    def __init__(self, own: Callable[[], str] | None, named_file: str = "") -> None:
        """Without `own`, no key is needed, and a named one only says whose request it is."""
        self._own, self._file = own, named_file
        self._version: object = None
        self._by_digest: dict[str, Caller] = {}

    def caller(self, headers: Mapping[str, str]) -> Caller | None:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        offered = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        for key in filter(str.isascii, filter(None, offered)):
            if named := self.named().get(_digest(key)):
                return named
            if self._own and hmac.compare_digest(key, self._own()):
                return OWNER
        return None if self._own else ANONYMOUS

    def named(self) -> dict[str, Caller]:
        """Returns the named keys by their digest. A file that cannot be read admits no one."""
        if self._file and (version := version_of(self._file)) != self._version:
            self._version, self._by_digest = version, {}
            try:
                self._by_digest = load(self._file, Path(self._file).read_bytes(), _callers) if version else {}
            except OSError as error:
                logging.error("No named key works, since its file cannot be read: %s", error)
        return self._by_digest


def _callers(document: dict[str, Any]) -> dict[str, Caller]:
    """Reads the file that agent/keys.py describes. A key that was replaced counts as its successor does."""
    current, callers = document["keys"] | document.get("expiring", {}), {}
    for name, one in current.items():
        tag, until = one.get("tag") or tag_of(one["sha256"]), float(one.get("expires") or math.inf)
        callers[one["sha256"]] = Caller(name, one["limit"] and int(one["limit"]), tag, until)
    for one in document.get("retired", ()):
        heir = callers[current[one["name"]]["sha256"]] if one["name"] in current else Caller(one["name"])
        ended = replace(heir, until=float(one["until"]), fate=f"was {one['fate']}")
        callers[one["sha256"]] = ended if ended.until <= heir.until else heir
    return callers


def tag_of(sha256: str) -> str:
    return _digest(sha256)[:32]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
