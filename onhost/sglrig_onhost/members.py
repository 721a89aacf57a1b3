"""Takes a worker out of the router and puts it back, so that a restart loses no request."""

import json
import time

from sglrig_onhost.host import NO_ANSWER, Json, answers, fetch

WAIT_SECONDS = 60
_TYPES = {"both": "regular"}


def listed(router: str) -> dict[str, Json]:
    return {worker["url"]: worker for worker in fetch(f"{router}/workers")["workers"]}


def admit(router: str, workers: list[Json]) -> None:
    """Those that answer, and that the router does not know."""
    known = listed(router)
    for worker in workers:
        if worker["url"] not in known and answers(f"{worker['url']}/health"):
            bootstrap = {"bootstrap_port": worker["bootstrap_port"]} if worker["role"] == "prefill" else {}
            kind = _TYPES.get(worker["role"], worker["role"])
            fetch(f"{router}/workers", {"url": worker["url"], "worker_type": kind} | bootstrap)


def main(action: str, router: str, described: str) -> int:
    """Returns once the router routes to none of the workers, or to all."""
    workers, deadline = json.loads(described), time.monotonic() + WAIT_SECONDS
    trouble = "the router does not follow"
    while time.monotonic() < deadline:
        try:
            known = listed(router)
            entries = [known[worker["url"]] for worker in workers if worker["url"] in known]
            if action == "withdraw":
                if not entries:
                    return 0
                for entry in entries:
                    fetch(f"{router}/workers/{entry['id']}", method="DELETE")
            elif sum(entry["is_healthy"] for entry in entries) == len(workers):
                return 0
            else:
                admit(router, workers)
        except NO_ANSWER as error:
            trouble = str(error)
        time.sleep(1)
    raise SystemExit(f"cannot {action} {', '.join(worker['name'] for worker in workers)}: {trouble}")
