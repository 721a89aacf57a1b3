"""A host's deploy lock. It is held by a process there, which ends when this one does or stops being heard."""

import getpass
import os
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from sglrig.agent.lock import SILENT_SECONDS, LockStatus
from sglrig.agent.protocol import REPLY, decode, read_reply
from sglrig.base.console import note
from sglrig.base.errors import Failed, Refused, tail
from sglrig.host.remote.agent import archive_line, bootstrapped, hosts_python
from sglrig.host.remote.connection import Connection

_BEAT_SECONDS = 5


def operator() -> str:
    """Names who runs this command."""
    return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"


@contextmanager
def leased(connection: Connection) -> Iterator[Connection]:
    """Takes the lock. The connection that it yields refuses all work once the lock is lost."""
    who = f"{operator()} (pid {os.getpid()})"
    argv = connection.argv([*hosts_python(connection), *bootstrapped("lock", who)])
    pipe, done = subprocess.PIPE, threading.Event()
    # In a process group of its own, Ctrl-C does not release the lock before the deploy has rolled back.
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
        with suppress(BrokenPipeError):  # its output says why
            stdin.write(archive_line().encode())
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
        line = raw.decode(errors="replace")
        if not line.startswith(REPLY):
            said += line
            continue
        status: LockStatus = decode(LockStatus, read_reply(f"\n{line}"))
        if status.state == "held":
            return
        if status.state == "taken":
            raise Refused(
                f"another deploy is under way on {target}: {status.holder}",
                f"wait for it. The lock frees itself within {SILENT_SECONDS} s of that command's end",
            )
        note(f"Waiting: {target} is rolling back a change that did not finish")
    raise Failed(f"cannot take the deploy lock on {target}", evidence=tail(said))
