"""Asks and grades questions with sgl-eval, in its runtime: `python harness.py QUESTIONS.json ANSWERS.json`.

sgl-eval has the runner, the client and the grader of answers. It has no grader of tool calls.
"""

import itertools
import json
import logging
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from sgl_eval._vendored.nemo_skills.math_grader import extract_answer, math_equal
from sgl_eval.runner import run_examples
from sgl_eval.sampler import ChatCompletionSampler
from sgl_eval.types import Example, GenConfig

Json = dict[str, Any]
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_KEPT = 200  # characters of an answer


def grade_text(expected: str, text: str) -> bool:
    """Grades the boxed answer. Without one, the last number counts, or for words the last line."""
    if boxed := extract_answer(text):
        return bool(math_equal(expected, boxed) or math_equal(expected.lower(), boxed.lower()))
    if _NUMBER.fullmatch(expected):
        said = _NUMBER.findall(text)
        return bool(said and math_equal(expected.replace(",", ""), said[-1].replace(",", "")))
    case = re.IGNORECASE if len(expected) > 1 else re.NOFLAG  # "A" is a choice, and "a" is a word
    return bool(re.search(rf"(?<!\w){re.escape(expected)}(?!\w)", text.strip().rpartition("\n")[2], case))


def grade_calls(question: Json, calls: list[tuple[str, str]]) -> str:
    """Returns the outcome. A right call is the only one, fits its schema, and has each expected value."""
    schemas = {one["function"]["name"]: one["function"].get("parameters", {}) for one in question["tools"]}
    try:
        parsed = [(name, json.loads(arguments)) for name, arguments in calls]
    except (ValueError, TypeError):
        return "invalid call"
    for name, arguments in parsed:
        # With a registry of its own, the validator fetches no `$ref`.
        validator = Draft202012Validator(schemas.get(name, False), registry=Registry())
        if not (isinstance(arguments, dict) and validator.is_valid(arguments)):
            return "invalid call"
    if len(parsed) != 1:
        return "wrong" if parsed else "no call"
    (name, arguments), right = parsed[0], question["call"]
    return "right" if name == right["name"] and arguments | right["arguments"] == arguments else "wrong"


def grade(example: Any, sample: Any) -> tuple[float, str]:
    question, said = example.inputs, sample.text
    if question["call"]:
        made = sample.raw.choices[0].message.tool_calls or ()
        calls = [(call.function.name, call.function.arguments) for call in made]
        outcome = grade_calls(question, calls)
        said = " ".join(f"{name}({arguments})" for name, arguments in calls) or said
    else:
        outcome = "right" if grade_text(question["answer"], said) else "wrong"
    if outcome != "right" and sample.finish_reason == "length":
        outcome = "cut off"
    return float(outcome == "right"), json.dumps({"outcome": outcome, "said": said[-_KEPT:]})


class StopAtFailure(logging.Handler):
    """Ends the run at the first request that fails. sgl-eval would count it as a wrong answer."""

    def __init__(self, sampler: Any) -> None:
        super().__init__(logging.WARNING)
        self.sampler, self.error = sampler, ""

    def emit(self, record: logging.LogRecord) -> None:
        self.error = self.error or str(record.args[-1] if isinstance(record.args, tuple) else record.msg)
        self.sampler.abort()


def run(job: Json) -> Json:
    sampler = ChatCompletionSampler(job["url"], job["model"], os.environ["OPENAI_API_KEY"] or "none", 1)
    sampler.client = sampler.client.with_options(max_retries=0)
    logging.getLogger("sgl_eval.sampler").addHandler(stop := StopAtFailure(sampler))
    settings, done = GenConfig(temperature=0, max_tokens=job["output_tokens"]), itertools.count(1)
    examples = [Example(question["id"], question, None) for question in job["questions"]]

    def ask(example: Any, _repeat: int) -> Any:
        tools = {"tools": example.inputs["tools"]} if example.inputs["tools"] else None
        return sampler(
            [{"role": "user", "content": example.inputs["text"]}], replace(settings, extra_body=tools)
        )

    result = run_examples(
        "sglrig",
        examples,
        ask,
        lambda example, sample: (0, None) if stop.error else grade(example, sample),
        job["concurrency"],
        progress=False,
        on_sample_scored=lambda *_: print(f"{next(done)} of {len(examples)}", flush=True),
    )
    if stop.error:
        return {"error": stop.error}
    return {"answers": {one.example.id: json.loads(one.extracted[0]) for one in result.per_example}}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(run(json.loads(Path(sys.argv[1]).read_text()))))
