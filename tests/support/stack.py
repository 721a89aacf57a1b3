"""`sglrig run` in the background, and the processes that it has started."""

import json
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import openai

from sglrig.paths import cache_dir
from sglrig.verify.exchange import PATHS
from tests.support.cli import SGLRIG


def client(url, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=120, http_client=direct)


def post(plan, api, body, **options):
    """Sends a request to the plan's router, and returns its whole answer."""
    content, headers = json.dumps(body | {"model": plan.model.name}), {"Content-Type": "application/json"}
    url = plan.url + PATHS[api]
    return httpx2.post(url, content=content, headers=headers, trust_env=False, **{"timeout": 120} | options)


def slots_in_use(plan):
    """Counts the requests that run or wait on the plan's workers, and the KV tokens that they hold."""
    loads = [httpx2.get(f"{one.url}/v1/loads", trust_env=False).json()["loads"][0] for one in plan.workers]
    counts = [item for one in loads for item in (one | one["disaggregation"]).items()]
    return sum(count for name, count in counts if name.endswith(("_reqs", "num_used_tokens")))


@contextmanager
def running(*words, until):
    """Yields the process once it has printed `until`."""
    with subprocess.Popen(
        [SGLRIG, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        try:
            said = ""
            while until not in said:
                line = run.stdout.readline()
                assert line, said
                said += line
            yield run
        finally:
            run.terminate()
            run.stdout.read()


def service_processes():
    """The workers and the router each work in their runtime's folder, and so does all that they start."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().parent == cache_dir() / "runtimes":
                found.add(int(process.name))
    return found
