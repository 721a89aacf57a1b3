"""Chooses the questions that fit a server, and has the harness ask them."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sglrig.base.errors import Failed, Refused
from sglrig.base.paths import cache_dir
from sglrig.base.processes import run_step
from sglrig.measure.bench.measure import client_environment
from sglrig.measure.evaluation import questions
from sglrig.measure.evaluation.questions import Question
from sglrig.measure.evaluation.results import Answer, EvaluationSettings
from sglrig.measure.server import VERIFY_HINT, Subject
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import harness_recipe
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
    usual["tasks"] = ["reasoning", *["tools"] * calls_tools, "recall", *["file"] * has_file]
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


def questions_for(subject: Subject, settings: EvaluationSettings, own: list[Question]) -> list[Question]:
    chosen: list[Question] = []
    if "reasoning" in settings.tasks:
        chosen += questions.reasoning(settings.samples)
    if "tools" in settings.tasks:
        chosen += questions.tool_calls(settings.samples)
    if "recall" in settings.tasks:
        per_line = subject.ask(lambda server: tokens_per_line(server, subject.model))
        chosen += questions.recall(settings.samples, settings.recall_tokens, per_line)
    return chosen + (own if "file" in settings.tasks else [])


def score(
    subject: Subject, settings: EvaluationSettings, own: list[Question], concurrency: int, seconds: float
) -> list[Answer]:
    """Returns the graded answers. A request that fails is no wrong answer: it ends the run."""
    asked, python = questions_for(subject, settings, own), local_runtime(harness_recipe()) / "bin/python"
    job = {
        "url": f"{subject.url}/v1",
        "model": subject.model,
        "output_tokens": settings.output_tokens,
        "concurrency": concurrency,
        "questions": list(map(asdict, asked)),
    }
    with tempfile.TemporaryDirectory(prefix="sglrig-eval-") as scratch:
        source, result = Path(scratch, "questions.json"), Path(scratch, "answers.json")
        source.write_text(json.dumps(job))
        argv, log = (
            [str(python), "-P", str(_HARNESS), str(source), str(result)],
            cache_dir() / "logs/eval.log",
        )
        run_step(f"Ask {len(asked)} questions", argv, log, client_environment(), seconds)
        graded = json.loads(result.read_text())
    if "error" in graded:
        raise Failed("a request failed, so there is no score", VERIFY_HINT, excerpt(graded["error"], 400))
    return [Answer(id=one.id, task=one.task, **graded["answers"][one.id]) for one in asked]
