"""Child processes that leave nothing behind, however sglrig ends."""

import ctypes
import math
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from sglrig.base.console import step
from sglrig.base.errors import Failed, tail

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 8
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class Interrupted(SystemExit):
    """A stop signal came. The exit status is 128 plus its number, as a shell gives it."""


def interrupt_on_signals() -> None:
    """Makes Ctrl-C, SIGTERM and a closed terminal all unwind the stack."""

    def interrupt(number: int, _frame: FrameType | None) -> None:
        raise Interrupted(128 + number)

    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, interrupt)


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path

    def output(self, lines: int = 25) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 16_000))
            return tail(file.read().decode(errors="replace"), lines)

    def session(self) -> list[int]:
        """Returns its own id, and those of all that it has started."""
        found = []
        for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
            with suppress(ProcessLookupError):
                if os.getsid(pid) == self.process.pid:
                    found.append(pid)
        return found

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


class Children:
    """Each child leads a process group of its own, which ends with the `with` block."""

    def __init__(self) -> None:
        self._children: list[Child] = []
        self._libc = ctypes.CDLL(None)

    def __enter__(self) -> "Children":
        # Orphaned grandchildren then come to us, and we can wait for them.
        self._libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
        return self

    def start(
        self, argv: Sequence[str], log: Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> Child:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as output:
            process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # This covers a SIGKILL of sglrig itself. SGLang's own children do the same.
                preexec_fn=lambda: self._libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        self._children.append(Child(process, log))
        return self._children[-1]

    def __exit__(self, *_error: object) -> None:
        with signals_ignored():
            for child in self._children:
                child.process.terminate()
            deadline = time.monotonic() + GRACE_SECONDS
            for child in self._children:
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(max(0, deadline - time.monotonic()))
                child.signal_group(signal.SIGKILL)
                child.process.wait()
                with suppress(ChildProcessError):
                    while True:
                        os.waitpid(-child.process.pid, 0)
        self._libc.prctl(_PR_SET_CHILD_SUBREAPER, 0)


def run_step(
    title: str,
    argv: Sequence[str],
    log: Path,
    env: Mapping[str, str] | None = None,
    seconds: float = math.inf,
    cwd: Path | None = None,
) -> None:
    """Runs a long command, with its latest line as the progress."""
    with step(title) as progress, Children() as children:
        child, deadline = children.start(argv, log, env, cwd), time.monotonic() + seconds
        while child.process.poll() is None:
            if time.monotonic() > deadline:
                raise Failed(f"this step took over {seconds:.0f} s: {title}", f"its log is {log}")
            progress.detail = child.output(1)
            time.sleep(0.2)
        if child.process.returncode:
            raise Failed(f"this step failed: {title}", f"the whole log is {log}", child.output())


class OutOfTime(Interrupted):
    """A time limit has passed. Whatever cleans up after Ctrl-C cleans up after this too."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def expire(_number: int, _frame: FrameType | None) -> None:
        raise OutOfTime(1)

    handler = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


@contextmanager
def signals_ignored() -> Iterator[None]:
    """Ignores the stop signals, so that a second Ctrl-C cannot cut the clean-up short."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
