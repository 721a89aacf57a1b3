"""What a rehearsal found. sglrig/agent/rehearsal/ writes most of it."""

from typing import Any

from pydantic import BaseModel

from sglrig.base.errors import Problem
from sglrig.plan.model import Detected, Plan


class Budget(BaseModel):
    """The memory of each of a worker's cards, and what fits in it."""

    card_gib: float
    weights_gib: float  # with the draft model's
    pools_gib: float  # the KV cache, and any recurrent states
    outside_gib: float  # what mem-fraction-static leaves for CUDA graphs and activations
    indexer_logits_gib: float = 0  # of that, for the longest prompt
    kv_tokens: int  # shared by all the requests
    requests: int
    context: int


class RehearsedWorker(BaseModel):
    name: str
    settings: dict[str, Any] = {}
    quant_methods: list[str] = []
    budget: Budget | None = None  # None on the CPU
    detected: Detected | None = None
    unjudged_parsers: str = ""  # why they could not be held against the chat template
    precompiled: list[str] = []
    refusals: list[str] = []
    overrides: list[str] = []  # where the worker would not get what the plan says
    warnings: list[str] = []  # SGLang's own
    unfinished: str = ""  # why the rehearsal itself stopped, which says nothing of the plan


class Rehearsal(BaseModel):
    checkpoint: str  # where the config files came from
    workers: list[RehearsedWorker]

    def problems(self, sglang: str, hint: str) -> list[Problem]:
        return [
            Problem(f"{worker.name} cannot serve with SGLang {sglang}: {refusal}", hint)
            for worker in self.workers
            for refusal in worker.refusals
        ]


def with_detections(plan: Plan, rehearsed: list[RehearsedWorker]) -> Plan:
    """Returns the plan, with the parsers that the rehearsals chose for each model."""

    detected = {one.name: one.detected for one in rehearsed if one.detected}
    return plan.with_models(
        lambda model: model.with_detected(
            next((detected[one.name] for one in model.workers if one.name in detected), None)
        )
    )
