"""What a host's workers really got, which can be less than their flags ask for."""

from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel, PositiveInt, ValidationError

from sglrig.host.records import Records
from sglrig.host.rehearsal.judge import shortfalls
from sglrig.plan.model import Detected, Model, Plan
from sglrig.verify.settings import ServerSettings

_RESERVED_TOKENS = 6  # SGLang's longest prompt is this much shorter than its context


class Capacity(BaseModel):
    source: str
    context: PositiveInt  # the longest prompt that every worker takes
    requests: PositiveInt | None
    detected: Detected | None = None

    def __str__(self) -> str:
        requests = f"{self.requests:,} requests at once, and " if self.requests else ""
        return f"{requests}a context of {self.context:,} tokens"

    def shortfalls(self, model: Model) -> Iterator[str]:
        """Names each limit in the model's flags that the workers do not reach."""
        for worker in model.workers:
            yield from shortfalls(worker, None, self.context + _RESERVED_TOKENS)
        asked: Counter[str] = Counter()
        for worker in model.workers:
            limit = worker.flag("max-running-requests") or ""
            asked[worker.role] += int(limit) if limit.isdecimal() else 0
        if self.requests and self.requests < (promised := min(asked.values())):
            yield f"--max-running-requests allows {promised}, and becomes {self.requests} for want of memory"


def save_capacity(plan: Plan, model: Model, settings: ServerSettings) -> Capacity | None:
    """Keeps what a check found, if the server said anything."""
    if not settings.context:
        return None
    found = Capacity(
        source=model.source, context=settings.context, requests=settings.slots, detected=model.detected
    )
    Records.of_model(plan, model).save("capacity", found.model_dump())
    return found


def last_capacity(plan: Plan, model: Model) -> Capacity | None:
    """Returns what the last deploy or verify from here found, unless the file now names another model."""
    try:
        capacity = Capacity.model_validate(Records.of_model(plan, model).load("capacity"))
    except ValidationError:
        return None
    return capacity if capacity.source == model.source else None


def as_last_seen(plan: Plan) -> Plan:
    """Returns the plan, with what SGLang detected when it was last checked from here."""
    return plan.with_models(
        lambda one: one.with_detected(getattr(last_capacity(plan, one), "detected", None))
    )
