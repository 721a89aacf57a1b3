"""Runs jobs on the cards of a host that serves."""

from sglrig.agent.messages import Job
from sglrig.base import hints
from sglrig.base.errors import Refused
from sglrig.deploy.goals import Situation, job_goal
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.jobs import JobOutcome
from sglrig.deploy.transaction import change, observe
from sglrig.host.remote.connections import Connections
from sglrig.plan.model import HostRef, Plan


def run_on_free_cards(connections: Connections, live: Plan, jobs: dict[str, list[Job]]) -> list[JobOutcome]:
    """Stops those workers, runs their jobs, and starts them again."""
    host = RemoteHost(connections, live, quiet=True)
    now = observe(host)
    refuse_if_stopped(now, connections.host)
    change(host, now, job_goal(now, jobs), host.verifying)
    return host.outcomes


def refuse_if_stopped(now: Situation, host: HostRef) -> None:
    if now.stopped:
        raise Refused(
            f"{host.ssh} was stopped on purpose", f"start it first: {hints.command('start', host.file)}"
        )
