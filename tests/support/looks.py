"""The canary's looks at a stack under `sglrig run`, where a process group takes the place of each unit."""

import ctypes
import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from sglrig_onhost import canary, pulse
from sglrig_onhost.questions import Router


@contextmanager
def inside(namespace):
    """Moves this thread, and so all that it starts, into a network namespace."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as own, namespace.open() as other:
        assert setns(other.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(own.fileno(), 0) == 0


def group(leader):
    """The fields of /proc/PID/stat from the state on, by pid and name."""
    members = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            head, _, rest = path.read_text().rpartition(")")
            if int(rest.split()[2]) == leader:
                members[int(path.parent.name), head.partition("(")[2]] = rest.split()
    return members


def _read_group(look, leader):
    members = group(leader).values()
    look.run, look.stopped = str(leader), any(fields[0] in "Tt" for fields in members)
    look.cpu_seconds = sum(int(fields[11]) + int(fields[12]) for fields in members) / os.sysconf("SC_CLK_TCK")


def looks(plan, stack, seconds=300):
    """Yields the pulses and the findings, at the timer's pace. Each look ends with the canary's request."""
    workers, before = [{"name": one.name, "role": one.role} for one in plan.workers], {}
    for _ in range(seconds // 10):
        with patch.object(pulse, "_read_unit", _read_group):
            now = {
                one.name: pulse.take(one.url, stack[one.name].process.pid, before.get(one.name))
                for one in plan.workers
            }
        yield now, [(one["service"], one["kind"]) for one in canary._stuck(workers, now, before)]
        with suppress(TimeoutError):
            Router(plan.url, plan.model.name, "").answer_fault()
        before = now
        time.sleep(10)
