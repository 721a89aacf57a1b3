"""Works out since when a model has had no worker, and when it will have one again."""

from collections.abc import Container, Mapping

from sglrig.agent.canary.health import HealthSample
from sglrig.agent.canary.report import Outage
from sglrig.agent.canary.settings import CanaryWorker


def outages(
    workers: list[CanaryWorker],
    samples: Mapping[str, HealthSample],
    up: Container[str],
    stuck: Container[str],
    now: float,
) -> dict[str, Outage]:
    """A model needs one worker of each of its roles. `stuck` names the workers that nothing is restarting."""
    found: dict[str, Outage] = {}
    for pool in dict.fromkeys(one.pool for one in workers):
        own = {one.worker.name: samples[one.worker.name] for one in workers if one.pool == pool}
        if not any(name in up for name in own):
            since = max(one.out_since or now - one.silence for one in own.values())
            ready_at = min((one.ready_at for one in own.values() if one.ready_at), default=0)
            restarts = not all(name in stuck for name in own)
            other = found.get(pool[0], Outage(since, ready_at, restarts))
            found[pool[0]] = Outage(
                min(since, other.since), max(ready_at, other.ready_at), restarts and other.restarts
            )
    return found
