"""The host's deploy lock, and the process that holds it for as long as it hears from the controller."""

import fcntl
import os
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Literal

from sglrig.agent import layout
from sglrig.agent.protocol import reply

SILENT_SECONDS = 60
_ROLLBACK = "guard"  # a stored rollback program writes this name in the lock


@dataclass
class LockStatus:
    state: Literal["held", "waiting", "taken"]
    holder: str = ""


def _takes(lock: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def deploying() -> bool:
    with layout.LOCK.open("a") as lock:
        return not _takes(lock, fcntl.LOCK_SH)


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
        while not _takes(lock, fcntl.LOCK_EX):
            tries += 1
            if tries % 300 == 10:  # the canary holds it for a moment, and that is no refusal
                holder = layout.LOCK.read_text().strip()
                reply(LockStatus("waiting" if holder == _ROLLBACK else "taken", holder))
                if holder != _ROLLBACK:
                    return
            time.sleep(0.2)
        lock.truncate(0)
        print(who, time.strftime("since %F %T %Z"), file=lock, flush=True)
        reply(LockStatus("held"))
        while select.select([0], [], [], SILENT_SECONDS)[0] and os.read(0, 4096):
            pass
