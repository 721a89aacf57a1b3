"""`sglrig run` in the background, and what it holds, for the tests and the benchmarks."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from sglrig.base.paths import cache_dir
from sglrig.plan.model import Plan
from tests.support.cli import SGLRIG


@contextmanager
def running(*words: str | Path, until: str, program: Path = SGLRIG) -> Iterator[subprocess.Popen[str]]:
    """Yields the process once it has printed `until`."""
    argv = [program, *words]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        assert run.stdout
        try:
            said = ""
            while until not in said:
                line = run.stdout.readline()
                assert line, said
                said += line
            yield run
        finally:
            run.terminate()
            if not run.stdout.closed:
                run.stdout.read()


def service_processes(plan: Plan | None = None) -> set[int]:
    """Finds the workers, the router and all that they start. Each works in its runtime's folder."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            folder = (process / "cwd").readlink()
            if folder.parent == cache_dir() / "runtimes" and (not plan or folder.name in plan.runtimes):
                found.add(int(process.name))
    return found


def slots_in_use(plan: Plan) -> int:
    """Counts the requests that run or wait on the plan's workers, and the KV tokens that they hold."""
    loads = [httpx2.get(f"{one.url}/v1/loads", trust_env=False).json()["loads"][0] for one in plan.workers]
    counts = [item for one in loads for item in (one | one["disaggregation"]).items()]
    return sum(int(count) for name, count in counts if name.endswith(("_reqs", "num_used_tokens")))


def certificate(folder: Path, address: str = "127.0.0.1") -> tuple[str, str]:
    """Writes a new self-signed certificate and its key, and returns their paths."""
    folder.mkdir(exist_ok=True)
    cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    names = ["-subj", "/CN=sglrig", "-addext", f"subjectAltName=IP:{address}"]
    subprocess.run([*request, *names, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key
