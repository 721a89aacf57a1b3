"""A host's deploy lock. It is held by a process there, which ends when this one does or stops being heard."""

import getpass
import os
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from sglrig.console import note
from sglrig.errors import Failed, Refused, tail
from sglrig.host import layout
from sglrig.host.connection import Connection

SILENT_SECONDS = 60
_BEAT_SECONDS = 5
_HOLDER = """
import fcntl, os, select, sys, time
path, who, silent = sys.argv[1:]
lock, tries = open(path, "a+"), 0
while True:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        break
    except BlockingIOError:
        lock.seek(0)
        holder, tries = lock.read().strip(), tries + 1
        if tries > 10:
            print("lease", "waits" if holder == "guard" else "taken " + holder, flush=True)
            if holder != "guard":
                sys.exit()
            tries = -300
        time.sleep(0.2)
lock.truncate(0)
print(who, time.strftime("since %F %T %Z"), file=lock, flush=True)
print("lease held", flush=True)
while select.select([0], [], [], int(silent))[0] and os.read(0, 4096):
    pass
"""


@contextmanager
def leased(connection: Connection) -> Iterator[Connection]:
    """The connection that it yields refuses all work once the lock is lost."""
    who = f"{getpass.getuser()}@{socket.gethostname()} (pid {os.getpid()})"
    argv = connection.argv(["python3", "-I", "-c", _HOLDER, str(layout.LOCK), who, str(SILENT_SECONDS)])
    pipe, done = subprocess.PIPE, threading.Event()
    # In a process group of its own, Ctrl-C does not release the lock before the deploy has gone back.
    holder = subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0, process_group=0
    )
    assert holder.stdin
    stdin = holder.stdin

    def beat() -> None:
        with suppress(OSError, ValueError):
            while not done.wait(_BEAT_SECONDS):
                stdin.write(b"\n")

    try:
        _await_the_lock(holder, connection.target)
        threading.Thread(target=beat, daemon=True).start()
        yield replace(connection, lease=holder)
    finally:
        done.set()
        stdin.close()
        with suppress(subprocess.TimeoutExpired):
            holder.wait(5)
        holder.kill()


def _await_the_lock(holder: subprocess.Popen[bytes], target: str) -> None:
    said = ""
    for raw in holder.stdout or ():
        line = raw.decode(errors="replace").strip()
        if line == "lease held":
            return
        if line == "lease waits":
            note(f"Waiting: {target} is going back from a deploy that did not finish")
        elif line.startswith("lease taken"):
            raise Refused(
                f"another deploy is under way on {target}: {line.removeprefix('lease taken').strip()}",
                f"wait for it. The lock frees itself within {SILENT_SECONDS} s of that command's end",
            )
        said += f"{line}\n"
    raise Failed(f"cannot take the deploy lock on {target}", evidence=tail(said))
