"""Runs trials in a process of their own, so that a kernel that faults or hangs costs only its own results.

After an illegal access, every later CUDA call of a process fails, and only a new process can use the card.
"""

import multiprocessing
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import torch

from sglrig_kernels.timing import CaptureFailed
from sglrig_kernels.workloads import Workloads

# Microseconds, or why there are none.
Outcome = float | str
Trial = Callable[[Workloads], Outcome]
TRIAL_SECONDS = 60.0  # with the time to compile


class Runner:
    """Runs trials in this process."""

    def __init__(self, workloads: Workloads) -> None:
        self.workloads = workloads
        self.lost: dict[str, str] = {}  # each contender that faulted or hung, and how

    def run(self, name: str, trial: Trial, essential: bool = False) -> Outcome:
        """An essential contender has no time limit, and is tried again after a fault."""
        return attempt(partial(trial, self.workloads))


class IsolatedRunner(Runner):
    def __init__(self, workloads: Workloads, seconds: float = TRIAL_SECONDS) -> None:
        super().__init__(workloads)
        self._seconds = seconds
        self._child: tuple[BaseProcess, Connection] | None = None

    def run(self, name: str, trial: Trial, essential: bool = False) -> Outcome:
        if name in self.lost:
            return self.lost[name]
        process, pipe = self._child = self._child or self._start()
        pipe.send(trial)
        outcome: Outcome = f"it took longer than {self._seconds:g} s"
        try:
            outcome, usable = (
                pipe.recv() if pipe.poll(None if essential else self._seconds) else (outcome, False)
            )
        except EOFError:
            process.join()
            outcome, usable = f"its process ended with the status {process.exitcode}", False
        if not usable:
            self.close()
            if not essential:
                self.lost[name] = str(outcome)
        return outcome

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self.workloads, theirs))
        process.start()
        theirs.close()
        ours.recv()  # so that its start is not held against a contender
        return process, ours


def attempt(work: Callable[[], Outcome]) -> Outcome:
    try:
        return work()
    except Exception as error:  # a compiler or another's kernel can raise anything
        return _described(error)


def _serve(workloads: Workloads, pipe: Connection) -> None:
    torch.manual_seed(0)
    if workloads.device.index:
        torch.cuda.set_device(workloads.device)
    pipe.send(None)
    while True:
        try:
            trial = pipe.recv()
        except EOFError:
            return
        usable = True
        try:
            outcome = trial(workloads)
        except Exception as error:
            outcome, usable = _described(error), not isinstance(error, CaptureFailed)
        if workloads.device.type == "cuda":
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                outcome, usable = _described(error), False
        pipe.send((outcome, usable))


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]
