"""The host's deploy lock, and the process that holds it for as long as it hears from the controller."""

import fcntl
import json
import os
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Literal

from sglrig.agent import layout
from sglrig.agent.protocol import decode, encode, remote, reply
from sglrig.agent.stored import load, write_file

SILENT_SECONDS = 60
_ROLLBACK = "guard"  # a stored rollback program writes this name in the lock


@dataclass
class LockStatus:
    state: Literal["held", "waiting", "taken"]
    holder: str = ""


@dataclass
class Activity:
    who: str
    since: float
    pid: int  # of the process that holds the lock here
    step: str = ""
    interrupts: bool = False  # False while it only prepares, and the old release serves
    format: int = 1


def _takes(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@remote
def activity() -> Activity | None:
    """Returns what the command that holds the lock is doing. Any user may ask."""
    with suppress(OSError):
        found: Activity = load(layout.ACTIVITY, layout.ACTIVITY.read_bytes(), partial(decode, Activity))
        return found if Path("/proc", str(found.pid)).exists() else None
    return None


def is_changing() -> bool:
    """Whether a command is stopping or starting services, so that one that is down is no fault."""
    return bool((found := activity()) and found.interrupts)


@contextmanager
def held_for_rollback() -> Iterator[None]:
    with layout.LOCK.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.truncate(0)
        print(_ROLLBACK, file=lock, flush=True)
        yield


def main(who: str) -> None:
    with layout.LOCK.open("a") as lock:
        tries = 0
        while not _takes(lock):
            tries += 1
            if tries % 300 == 10:  # a stored release's canary holds it for a moment
                holder = layout.LOCK.read_text().strip()
                reply(LockStatus("waiting" if holder == _ROLLBACK else "taken", holder))
                if holder != _ROLLBACK:
                    return
            time.sleep(0.2)
        lock.truncate(0)
        print(who, time.strftime("since %F %T %Z"), file=lock, flush=True)
        reply(LockStatus("held"))
        try:
            _follow(Activity(who, time.time(), os.getpid()))
        finally:
            layout.ACTIVITY.unlink(missing_ok=True)


def _follow(now: Activity) -> None:
    """Publishes each step that the controller announces, until it falls silent. A blank line is no step."""
    write_file(layout.ACTIVITY, encode(now))
    unread = b""
    while select.select([0], [], [], SILENT_SECONDS)[0] and (heard := os.read(0, 4096)):
        *lines, unread = (unread + heard).split(b"\n")
        for line in filter(None, lines):
            now.step, interrupts = json.loads(line)
            now.interrupts |= interrupts
            write_file(layout.ACTIVITY, encode(now))
