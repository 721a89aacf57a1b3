"""`sglrig run` in the background, and the processes that it has started."""

import json
import re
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


def gauge(worker, *names):
    """Returns the sum of some of a worker's metrics."""
    text = httpx2.get(f"{worker.url}/metrics", trust_env=False).text
    found = re.findall(rf"^sglang:(?:{'|'.join(names)}){{.*}} (\S+)$", text, re.MULTILINE)
    assert found
    return sum(map(float, found))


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
