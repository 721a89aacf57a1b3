"""Says whose key a request carries. The files are looked at each time, so a change needs no restart."""

import hashlib
import hmac
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sglrig.agent.stored import load


@dataclass(frozen=True)
class Caller:
    name: str
    limit: int | None = None  # of requests at once
    tag: str = ""  # stands for a named key towards the workers. No other client can work it out


OWNER = Caller("default")  # who has the host's own key
ANONYMOUS = Caller("anonymous")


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
    return {
        one["sha256"]: Caller(name, one["limit"] and int(one["limit"]), _digest(one["sha256"])[:32])
        for name, one in document["keys"].items()
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
