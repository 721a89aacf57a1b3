"""Brings a host the weights that are named by hub id, while the old release still serves."""

from pathlib import PurePosixPath

from sglrig.agent.probe.facts import Cached
from sglrig.base.console import note
from sglrig.deploy.jobs import job_on, run_job
from sglrig.deploy.prepare.secrets import hub_token
from sglrig.host.remote.connection import Connection
from sglrig.plan import hub
from sglrig.plan.model import Machine
from sglrig.plan.units import hardening
from sglrig.plan.units.rendering import agent_command
from sglrig.plan.warnings import taken_for_a_hub_id

A_DAY = 24 * 3600


def download(connection: Connection, machine: Machine, reference: str) -> None:
    model = hub.parts(reference)[0]
    words = agent_command(
        machine.plan, "jobs.download", model, hub.wanted(machine.plan, machine.workers)[reference]
    )[1:]
    connection.run(["systemctl", "stop", "sglrig-download-*"])  # of a deploy that was killed
    with hub_token(connection) as properties:
        properties = [*properties, "EnvironmentFile=-/etc/environment"]  # proxies
        # Files that the hub's library shares between models would outlive the folder that `prune` deletes.
        env = {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_SHARED_BLOBS": "1"}
        job = job_on(machine.workers[0], "download", words, A_DAY, properties, **env)
        hint = "no service was touched, and the next deploy resumes. For a gated model, export HF_TOKEN"
        run_job(
            connection,
            job,
            f"Download {model}",
            f"cannot download {model}",
            f"{hint}.\n{taken_for_a_hub_id(model)}",
        )


def link(connection: Connection, machine: Machine, model: str, cached: Cached) -> None:
    """Has the workers read a model where it lies, in someone else's cache."""
    folder = str(PurePosixPath(cached.snapshot).parents[1])
    words = agent_command(machine.plan, "jobs.link_snapshot", folder, hardening.mounted(cached.elsewhere))
    with connection.private_file(hardening.private_environment(machine.workers[0])) as private:
        connection.output(hardening.as_worker(machine.plan, machine.workers[0], words, 60, private))
    note(f"Using {model} where it lies, in {cached.elsewhere}")
