"""One-off programs in a release's runtime. Each is a unit, so it outlives SSH and keeps its journal."""

import subprocess
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from sglrig.agent import layout
from sglrig.agent.messages import Job
from sglrig.base.console import step, warn
from sglrig.base.errors import Failed, tail
from sglrig.host.remote.connection import Connection, private_path
from sglrig.host.remote.journal import journal_tail
from sglrig.plan.model import Worker
from sglrig.plan.units import hardening


@dataclass(frozen=True)
class JobOutcome:
    unit: str
    succeeded: bool
    journal: str  # its end


def job_on(
    worker: Worker, name: str, words: Sequence[str], seconds: int, properties: Sequence[str] = (), **env: str
) -> Job:
    """Returns a job that runs the runtime's Python as the service user, in that worker's environment."""
    runtime, unit = layout.RUNTIMES / worker.runtime, f"sglrig-{name}-{uuid.uuid4().hex[:8]}.service"
    # The pause lets the journal learn which unit the last line came from.
    command = ["sh", "-c", '"$@"; status=$?; sleep 1; exit $status', "-", str(runtime / "bin/python"), *words]
    variables = hardening.public_environment(worker) | env
    limits = [
        f"RuntimeMaxSec={seconds}",
        "KillSignal=SIGKILL",
        *properties,
        f"EnvironmentFile=-{private_path(unit)}",
    ]
    argv = hardening.systemd_run(command, layout.USER, variables, limits, f"--unit={unit}")
    return Job(unit, argv, variables=hardening.private_environment(worker, without=env))


def run_job(
    connection: Connection, job: Job, title: str, failure: str = "", help: str = "", warns: bool = True
) -> JobOutcome:
    """Runs a job, with its latest line as the progress. If it fails and `failure` is given, this raises."""
    quiet = subprocess.DEVNULL
    with step(title) as progress, connection.private_file(job.variables, job.unit):
        waiting = subprocess.Popen(connection.argv(job.argv), stdin=quiet, stdout=quiet, stderr=quiet)
        try:
            while waiting.poll() is None:
                progress.detail = journal_tail(connection, job.unit, lines=1)
                time.sleep(1)
        finally:
            waiting.kill()
            connection.run(["systemctl", "stop", job.unit])
        journal = journal_tail(connection, job.unit, lines=80)
        if waiting.returncode and failure:
            raise Failed(failure, help, tail(journal, 8))
        progress.failed = waiting.returncode != 0
    if progress.failed and warns:
        warn(f"{job.unit} failed, and the workers start all the same", tail(journal, 8))
    return JobOutcome(job.unit, not progress.failed, journal)
