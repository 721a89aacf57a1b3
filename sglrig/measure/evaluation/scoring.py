"""Chooses the questions that fit a server, and has the harness ask them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sglrig.base.errors import Failed, Refused
from sglrig.measure.evaluation import questions
from sglrig.measure.evaluation.questions import Question
from sglrig.measure.evaluation.results import TASKS, Answer, EvaluationSettings
from sglrig.measure.server import VERIFY_HINT, ask, run_script
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import harness_recipe
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.filler import tokens_per_line
from sglrig.verify.key import excerpt

_HARNESS = Path(__file__).with_name("harness.py")
_USUAL = {"samples": 100, "recall_tokens": 32_768, "output_tokens": 8192}
_FOR_A_CPU = {"samples": 40, "recall_tokens": 256, "output_tokens": 64}
_MOST_RECALL_TOKENS = 50_000_000


def settings_for(
    asked: dict[str, Any], on_cpu: bool, context: int | None, calls_tools: bool, has_file: bool
) -> EvaluationSettings:
    """Returns the settings that were asked for. The others are the usual ones, as far as they fit."""
    usual: dict[str, Any] = dict(_FOR_A_CPU if on_cpu else _USUAL)
    if context:
        usual["output_tokens"] = min(usual["output_tokens"], context // 4)
        usual["recall_tokens"] = min(usual["recall_tokens"], context // 2)
    usual["tasks"] = [task for task in TASKS if {"tools": calls_tools, "file": has_file}.get(task, True)]
    settings = EvaluationSettings.model_validate(usual | asked)
    prompt = settings.recall_tokens if "recall" in settings.tasks else 0
    if context and prompt * 1.05 + settings.output_tokens > context:
        raise Refused(
            f"a prompt of {prompt:,} tokens and an answer of {settings.output_tokens:,} "
            f"do not fit the context of {context:,}",
            "lower --recall-tokens or --output-tokens",
        )
    if prompt * settings.samples > _MOST_RECALL_TOKENS:
        message = f"the recall prompts may have {_MOST_RECALL_TOKENS:,} tokens in all"
        raise Refused(message, "lower --samples or --recall-tokens")
    return settings


def questions_for(endpoint: Endpoint, settings: EvaluationSettings, own: list[Question]) -> list[Question]:
    chosen: list[Question] = []
    if "reasoning" in settings.tasks:
        chosen += questions.reasoning(settings.samples)
    if "tools" in settings.tasks:
        chosen += questions.tool_calls(settings.samples)
    if "recall" in settings.tasks:
        per_line = ask(endpoint, lambda server: tokens_per_line(server, endpoint.model_name))
        chosen += questions.recall(settings.samples, settings.recall_tokens, per_line)
    return chosen + (own if "file" in settings.tasks else [])


def score(
    endpoint: Endpoint, settings: EvaluationSettings, own: list[Question], concurrency: int, seconds: float
) -> list[Answer]:
    """Returns the graded answers. A request that fails is no wrong answer: it ends the run."""
    asked = questions_for(endpoint, settings, own)
    job = {
        "url": f"{endpoint.address.from_here}/v1",
        "model": endpoint.model_name,
        "output_tokens": settings.output_tokens,
        "concurrency": concurrency,
        "questions": list(map(asdict, asked)),
    }
    runtime = local_runtime(harness_recipe())
    graded = run_script(endpoint, f"Ask {len(asked)} questions", runtime, _HARNESS, job, seconds)
    if "error" in graded:
        raise Failed("a request failed, so there is no score", VERIFY_HINT, excerpt(graded["error"], 400))
    return [Answer(id=one.id, task=one.task, **graded["answers"][one.id]) for one in asked]
