"""What a host's workers really got, which can be less than their flags ask for."""

from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel, PositiveInt, ValidationError

from sglrig.host import records
from sglrig.host.rehearsal.judge import shortfalls
from sglrig.plan import Plan
from sglrig.plan.model import Detected

_RESERVED_TOKENS = 6  # SGLang's longest prompt is this much shorter than its context


class Capacity(BaseModel):
    source: str
    context: PositiveInt  # the longest prompt that every worker takes
    requests: PositiveInt | None
    detected: Detected | None = None

    def __str__(self) -> str:
        requests = f"{self.requests:,} requests at once, and " if self.requests else ""
        return f"{requests}a context of {self.context:,} tokens"

    def save(self, plan: Plan) -> None:
        records.save(plan, "capacity", self.model_dump())

    def shortfalls(self, plan: Plan) -> Iterator[str]:
        """Names each limit in the plan's flags that the workers do not reach."""
        for worker in plan.workers:
            yield from shortfalls(worker, None, self.context + _RESERVED_TOKENS)
        asked: Counter[str] = Counter()
        for worker in plan.workers:
            limit = worker.flag("max-running-requests") or ""
            asked[worker.role] += int(limit) if limit.isdecimal() else 0
        if self.requests and self.requests < (promised := min(asked.values())):
            yield f"--max-running-requests allows {promised}, and becomes {self.requests} for want of memory"


def measured(plan: Plan, context: int | None, requests: int | None) -> Capacity | None:
    if not context:
        return None
    return Capacity(
        source=plan.model.source, context=context, requests=requests, detected=plan.model.detected
    )


def last_capacity(plan: Plan) -> Capacity | None:
    """Returns what the last deploy or verify from here found, unless the file now names another model."""
    try:
        capacity = Capacity.model_validate(records.load(plan, "capacity"))
    except ValidationError:
        return None
    return capacity if capacity.source == plan.model.source else None


def as_last_seen(plan: Plan) -> Plan:
    """Returns one model's plan, with what SGLang detected when it was last checked from here."""
    capacity = last_capacity(plan)
    return plan.with_detected(capacity.detected if capacity else None)
