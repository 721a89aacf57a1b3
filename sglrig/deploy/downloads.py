"""Brings a host the weights that are named by hub id, while the old release still serves."""

from pathlib import PurePosixPath

from sglrig import hardening
from sglrig.agent.probe.facts import Cached
from sglrig.console import note
from sglrig.deploy.jobs import job_on, run_job
from sglrig.deploy.secrets import hub_token
from sglrig.deploy.units import agent_command
from sglrig.plan import Plan
from sglrig.plan.warnings import taken_for_a_hub_id
from sglrig.preflight import weights
from sglrig.remote.connection import Connection

A_DAY = 24 * 3600


def download(connection: Connection, plan: Plan, model: str) -> None:
    words = agent_command(plan, "jobs.download", model, weights.revision(plan, model))[1:]
    connection.run(["systemctl", "stop", "sglrig-download-*"])  # of a deploy that was killed
    with hub_token(connection) as properties:
        properties = [*properties, "EnvironmentFile=-/etc/environment"]  # proxies
        job = job_on(plan, plan.workers[0], "download", words, A_DAY, properties, HF_HUB_OFFLINE="0")
        hint = "no service was touched, and the next deploy resumes. For a gated model, export HF_TOKEN"
        run_job(
            connection,
            job,
            f"Download {model}",
            f"cannot download {model}",
            f"{hint}.\n{taken_for_a_hub_id(model)}",
        )


def link(connection: Connection, plan: Plan, model: str, cached: Cached) -> None:
    """Has the workers read a model where it lies, in someone else's cache."""
    folder = str(PurePosixPath(cached.snapshot).parents[1])
    words = agent_command(
        plan, "jobs.link_snapshot", folder, weights.revision(plan, model), hardening.mounted(cached.elsewhere)
    )
    connection.output(hardening.as_worker(plan, plan.workers[0], words, seconds=60))
    note(f"Using {model} where it lies, in {cached.elsewhere}")
