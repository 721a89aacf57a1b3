"""The canary's health samples of a stack under `sglrig run`. A process group stands for each unit."""

import ctypes
import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from sglrig.agent.canary import health, transfers
from sglrig.agent.canary.questions import RouterClient
from sglrig.agent.messages import ListedWorker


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


def _read_group(sample, leader):
    members = group(leader).values()
    sample.run, sample.stopped = str(leader), any(fields[0] in "Tt" for fields in members)
    sample.cpu_seconds = sum(int(fields[11]) + int(fields[12]) for fields in members) / os.sysconf(
        "SC_CLK_TCK"
    )


def samples(plan, stack, seconds=300):
    """Yields the samples and the findings, at the timer's pace. Each run ends with the canary's request."""
    workers, before = [ListedWorker(one.name, one.role, one.url) for one in plan.workers], {}
    for _ in range(seconds // 10):
        with patch.object(health, "_read_unit", _read_group):
            now = {
                one.name: health.take(one.url, stack.children[one.name].process.pid, before.get(one.name))
                for one in plan.workers
            }
        frozen = [(name, "frozen") for name in now if health.frozen(now[name], before.get(name))]
        yield now, frozen + [(one.service, one.kind) for one in transfers.hung(workers, now, before)]
        with suppress(TimeoutError):
            RouterClient(plan.url, plan.models[0].name, "").answer_fault()
        before = now
        time.sleep(10)
