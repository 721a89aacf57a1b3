"""Takes a worker out of the router and puts it back, so that a restart loses no request."""

import time
from collections.abc import Callable
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.messages import Deregister, ListedWorker, Register
from sglrig.agent.protocol import remote
from sglrig.agent.router import SMG_KEY
from sglrig.agent.system import NO_ANSWER, Json, answers, fetch, read

WAIT_SECONDS = 60
_TYPES = {"both": "regular"}


def smg_key(folder: Path = layout.ROUTER_RUN) -> str:
    """Returns the key of the router that runs now. `folder` is its runtime directory."""
    return read(folder / SMG_KEY)


def listed(router: str, key: str) -> dict[str, Json]:
    return {worker["url"]: worker for worker in fetch(f"{router}/workers", key=key)["workers"]}


def add_missing(router: str, workers: list[ListedWorker], key: str) -> bool:
    """Registers those that answer and are not listed. Returns whether the router routes to all."""
    known = listed(router, key)
    for worker in workers:
        if worker.url not in known and answers(f"{worker.url}/health"):
            bootstrap = {"bootstrap_port": worker.bootstrap_port} if worker.role == "prefill" else {}
            kind = _TYPES.get(worker.role, worker.role)
            fetch(f"{router}/workers", {"url": worker.url, "worker_type": kind, **bootstrap}, key=key)
    return all(known.get(worker.url, {}).get("is_healthy") for worker in workers)


@remote
def register(step: Register) -> None:
    until(lambda: add_missing(step.router, step.workers, smg_key()))


def remove(router: str, worker: ListedWorker, key: str) -> bool:
    """Asks the router to take a worker out. Returns whether it was out already."""
    if entry := listed(router, key).get(worker.url):
        fetch(f"{router}/workers/{entry['id']}", method="DELETE", key=key)
    return not entry


@remote
def deregister(step: Deregister) -> None:
    until(lambda: remove(step.router, step.worker, smg_key()))


def until(done: Callable[[], bool]) -> None:
    deadline, trouble = time.monotonic() + WAIT_SECONDS, "its list of workers does not change"
    while time.monotonic() < deadline:
        try:
            if done():
                return
        except NO_ANSWER as error:
            trouble = str(error)
        time.sleep(1)
    raise TimeoutError(f"the router does not follow: {trouble}")
