"""One-off programs in a release's runtime. Each is a unit, so it outlives SSH and keeps its journal."""

import subprocess
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from sglrig.console import step
from sglrig.deploy.journal import journal_tail
from sglrig.errors import Failed
from sglrig.host import hardening, layout
from sglrig.host.connection import Connection
from sglrig.plan import Plan, Service

_DONE = "sglrig: the job succeeded"


@dataclass(frozen=True)
class Job:
    unit: str
    argv: list[str]

    def outcome(self, connection: Connection, lines: int = 25) -> tuple[bool, str]:
        """Whether it succeeded, and its last words."""
        said = journal_tail(connection, self.unit, lines=lines)
        return _DONE in said.splitlines(), said


def job_on(
    plan: Plan,
    worker: Service,
    name: str,
    words: Sequence[str],
    seconds: int,
    properties: Sequence[str] = (),
    **env: str,
) -> Job:
    """The runtime's Python, as the service user, with that worker's cards and environment."""
    runtime, unit = layout.RUNTIMES / plan.runtime, f"sglrig-{name}-{uuid.uuid4().hex[:8]}.service"
    # The pause lets the journal learn which unit the last line came from.
    command = ["sh", "-c", f'"$@" && echo {_DONE} && sleep 1', "-", str(runtime / "bin/python"), *words]
    variables = hardening.unit_environment(worker, runtime) | env
    limits = [f"RuntimeMaxSec={seconds}", "KillSignal=SIGKILL", *properties]
    return Job(unit, hardening.systemd_run(command, layout.USER, variables, limits, f"--unit={unit}"))


def run_job(connection: Connection, job: Job, title: str, failure: str, help: str) -> None:
    """With its latest line as the progress. Ctrl-C stops it."""
    quiet = subprocess.DEVNULL
    with step(title) as progress:
        waiting = subprocess.Popen(connection.argv(job.argv), stdin=quiet, stdout=quiet, stderr=quiet)
        try:
            while waiting.poll() is None:
                progress.detail = journal_tail(connection, job.unit, lines=1)
                time.sleep(1)
        finally:
            waiting.kill()
            connection.run(["systemctl", "stop", job.unit])
        done, said = job.outcome(connection, lines=8)
        if not done:
            raise Failed(failure, help, said)
