"""Takes a worker out of the router and puts it back, so that a restart loses no request."""

from __future__ import annotations

import time
from typing import Callable

from sglrig.agent.messages import Deregister, Register, Worker
from sglrig.agent.protocol import endpoint
from sglrig.agent.system import NO_ANSWER, Json, answers, fetch

WAIT_SECONDS = 60
_TYPES = {"both": "regular"}


def listed(router: str) -> dict[str, Json]:
    return {worker["url"]: worker for worker in fetch(f"{router}/workers")["workers"]}


def add_missing(router: str, workers: list[Worker]) -> bool:
    """Registers those that answer and are not listed. Returns whether the router routes to all."""
    known = listed(router)
    for worker in workers:
        if worker.url not in known and answers(f"{worker.url}/health"):
            bootstrap = {"bootstrap_port": worker.bootstrap_port} if worker.role == "prefill" else {}
            kind = _TYPES.get(worker.role, worker.role)
            fetch(f"{router}/workers", {"url": worker.url, "worker_type": kind, **bootstrap})
    return all(known.get(worker.url, {}).get("is_healthy") for worker in workers)


@endpoint
def register(step: Register) -> None:
    _until(lambda: add_missing(step.router, step.workers))


@endpoint
def deregister(step: Deregister) -> None:
    def is_gone() -> bool:
        entry = listed(step.router).get(step.worker.url)
        if entry:
            fetch(f"{step.router}/workers/{entry['id']}", method="DELETE")
        return not entry

    _until(is_gone)


def _until(done: Callable[[], bool]) -> None:
    deadline, trouble = time.monotonic() + WAIT_SECONDS, "its list of workers does not change"
    while time.monotonic() < deadline:
        try:
            if done():
                return
        except NO_ANSWER as error:
            trouble = str(error)
        time.sleep(1)
    raise TimeoutError(f"the router does not follow: {trouble}")
