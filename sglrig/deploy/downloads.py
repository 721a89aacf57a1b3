"""Brings a host the weights that are named by hub id, while the old release still serves."""

from sglrig.deploy.jobs import job_on, run_job
from sglrig.deploy.secrets import hub_token
from sglrig.deploy.units import helper
from sglrig.host import weights
from sglrig.host.connection import Connection
from sglrig.plan import Plan

A_DAY = 24 * 3600


def download(connection: Connection, plan: Plan, model: str) -> None:
    words = helper(plan, "download", model, weights.revision(plan, model))[1:]
    connection.run(["systemctl", "stop", "sglrig-download-*"])  # of a deploy that was killed
    with hub_token(connection) as properties:
        properties = [*properties, "EnvironmentFile=-/etc/environment"]  # proxies
        job = job_on(plan, plan.workers[0], "download", words, A_DAY, properties, HF_HUB_OFFLINE="0")
        way_out = "no service was touched, and the next deploy resumes. For a gated model, export HF_TOKEN"
        run_job(connection, job, f"Download {model}", f"cannot download {model}", way_out)
