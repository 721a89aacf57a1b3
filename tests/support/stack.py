"""`sglrig run` in the background, and the processes that it has started."""

import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import openai

from sglrig.paths import cache_dir
from tests.support.cli import SGLRIG


def client(url, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=120, http_client=direct)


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
