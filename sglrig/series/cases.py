"""The cases of patches/cases.yaml, and their judge."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict

from sglrig.base.errors import tail
from sglrig.base.paths import PATCHES
from sglrig.series.harness import Harness, Json, ScriptedReply, ScriptedRequest
from sglrig.verify.replies import APIS, Reply

BASH_SCHEMA = {
    "type": "object",
    "properties": {"command": {"type": "string"}, "timeout": {"type": "integer"}, "items": {"type": "array"}},
}
# These guard hunks that no request reaches here, as in the scheduler, so a carried series must pass them too.
CARRIED_PROBES = ["nvfp4_draft", "stop_strings", "thinking_budget"]
PROBES = ["cpu_prefill", *CARRIED_PROBES]
_PREFIXES = {"absolute": "Reasoning Effort: Absolute maximum", "beyond": "Reasoning Effort: Beyond maximum"}
_CHAT_ONLY = ("messages", "tools", "response_format")
# Unstreamed, a token at a time, and cut inside the tokens.
_CHUNKINGS: tuple[Json | None, ...] = (None, {"chunks": [1]}, {"chunks": [3, 7], "splits_tokens": True})


class Scope(BaseModel):
    """patches/V/scope.yaml: the part of the cases that a series answers for, and where they run."""

    model_config = ConfigDict(extra="forbid")
    apis: list[str] = list(APIS)
    checkpoint: Literal["0731", "original"] = "0731"
    without: list[str] = []  # case ids
    probes: list[str] = []  # they call SGLang's inner functions, which may differ between releases
    environment: str | None = None  # another release's, if its own cannot be installed
    borrowed: list[str] = []  # packages to put over that environment

    @classmethod
    def of(cls, series_folder: Path) -> "Scope":
        path = series_folder / "scope.yaml"
        return cls.model_validate(yaml.safe_load(path.read_bytes())) if path.exists() else cls()


class Since(BaseModel):
    """The first release that has a feature which the case needs, and which no patch supplies."""

    release: str
    lack: str  # what an older one does


class Case(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: str
    probe: str | None = None
    since: Since | None = None
    model: str | None = None
    vision: bool = False
    api: str | None = None
    env: dict[str, str] = {}
    flags: Json = {}
    request: Json = {}
    tools: bool = False
    output: str | None = None
    answer: str = "ANSWER"
    finish: str = "eos"

    status: int = 200
    error_has: list[str] = []
    thinking: bool | None = None
    prefix: Literal["none", "absolute", "beyond"] | None = None
    prompt_has: list[str] = []
    prompt_lacks: list[str] = []
    finish_reason: str | None = None
    reasoning: str | None = None
    content: str | None = None
    calls: list[tuple[str, Json]] | None = None
    cut_off: bool = False
    reply_has: list[str] = []
    marker_tokens: dict[str, int] = {}
    max_silence: int | None = None
    engine_has: list[str] = []
    engine_lacks: list[str] = []
    grammar_allows: list[str] = []
    grammar_forbids: list[str] = []

    def apis(self, scope: Scope) -> list[str]:
        if self.probe and self.probe not in scope.probes:
            return []
        own = [self.api] if self.api else ["chat"] if self.request.keys() & _CHAT_ONLY else APIS
        return [] if self.id in scope.without else [api for api in own if api in scope.apis]


def all_cases() -> list[Case]:
    return [Case.model_validate(case) for case in yaml.safe_load((PATCHES / "cases.yaml").read_bytes())]


def load_cases(scope: Scope) -> dict[str, Case]:
    return {case.id: case for case in all_cases() if case.apis(scope)}


def body_for(api: str, request: Json, tools: bool, stream: bool) -> Json:
    """Returns a request that says "hi", unless `request` says more."""
    hi = [{"role": "user", "content": "hi"}]
    bash = {"name": "bash", "description": "Runs a command"}
    forms: dict[str, tuple[Json, Json]] = {
        "chat": ({"messages": hi}, {"type": "function", "function": bash | {"parameters": BASH_SCHEMA}}),
        "responses": ({"input": hi}, {"type": "function", **bash, "parameters": BASH_SCHEMA}),
        "messages": ({"messages": hi, "max_tokens": 4096}, bash | {"input_schema": BASH_SCHEMA}),
    }
    body, tool = forms[api]
    return {"model": "model", "stream": stream, **body, **({"tools": [tool]} if tools else {}), **request}


def first_fault(harness: Harness, overlay: Path, case: Case, scope: Scope) -> str | None:
    if case.probe:
        return (
            tail(harness.job(do="probe", overlay=str(overlay), name=case.probe).get("crash", ""), 3) or None
        )
    model = (case.model or scope.checkpoint) + ("-vision" if case.vision else "")
    if not case.model and model == "original":
        case = case.model_copy(update={"prefix": None})  # it is 0731's
    script: Json = {"output": case.output and spelled(case.output), "answer": case.answer}
    script["tried"] = list(map(spelled, case.grammar_allows + case.grammar_forbids))
    stop = {"stop": ["HALT"], "stop_sequences": ["HALT"]} if case.finish == "stop-string" else {}
    for api in case.apis(scope):
        for chunking in _CHUNKINGS:
            body = body_for(api, case.request | stop, case.tools, stream=bool(chunking))
            played = {**script, "finish": case.finish, **(chunking or {})}
            outcome = harness.send(overlay, ScriptedRequest(body, api, model, played, case.env, case.flags))
            for fault in chain(faults(case, outcome), _engine_faults(case, outcome, bool(chunking))):
                return f"{api}{', streamed' if chunking else ''}: {fault}"
    return None


def spelled(text: str) -> str:
    """Writes out the DSML marker, which a case shortens."""
    return text.replace("D:", "｜DSML｜")


def parsed_calls(reply: Reply) -> list[tuple[str, Any]]:
    """Parses each call's arguments. None stands for arguments that are not JSON."""
    return [
        (f"{call.namespace}/{call.name}" if call.namespace else call.name, _strict_json(call.arguments))
        for call in reply.calls
    ]


def faults(case: Case, outcome: ScriptedReply) -> Iterator[str]:
    reply, prompt = outcome.reply, outcome.prompt
    if outcome.status != case.status or not all(text in outcome.error for text in case.error_has):
        yield f"status {outcome.status} {outcome.error[:300]}"
    finish = reply.finish if case.finish_reason == reply.finish else reply.stop_reason or reply.finish
    seen: list[tuple[str, object, object]] = [
        ("reasoning", case.reasoning, reply.reasoning),
        ("content", case.content and spelled(case.content), reply.content),
        ("the finish reason", case.finish_reason, finish),
        ("calls", case.calls, parsed_calls(reply)),
        ("prefix", case.prefix, next((name for name, text in _PREFIXES.items() if text in prompt), "none")),
    ]
    if case.thinking is not None:
        seen += [
            ("the prompt's thinking", case.thinking, prompt.rstrip().endswith("<think>")),
            ("the gate", case.thinking, outcome.gate),
            ("reasoning", "THOUGHT" if case.thinking else "", reply.reasoning),
            ("content", case.answer, reply.content),
        ]
    if case.cut_off:
        seen += [
            ("calls that parse", [], [call for call in parsed_calls(reply) if call[1] is not None]),
            ("finish", "length", reply.finish),
            ("content", "", reply.content),
        ]
    elif case.calls is not None and case.finish == "eos":
        seen.append(("finish", "tool_calls" if case.calls else "stop", reply.finish))
    yield from (f"{name} is {got!r}, not {want!r}" for name, want, got in seen if want not in (None, got))
    yield from (f"the prompt has {text!r}" for text in case.prompt_lacks if text in prompt)
    yield from (f"the reply lacks {text!r}" for text in case.reply_has if text not in json.dumps(outcome.raw))
    for text in case.prompt_has:
        _, found, prompt = prompt.partition(text)
        if not found:
            yield f"the prompt lacks {text!r} in its place"


def _engine_faults(case: Case, outcome: ScriptedReply, is_streamed: bool) -> Iterator[str]:
    if not (seen := outcome.engine):
        return
    for marker, count in case.marker_tokens.items():
        if (found := seen.markers.get(marker, 0)) != count:
            yield f"the prompt has the token {marker} {found} times, not {count}"
    if is_streamed and case.max_silence and seen.silence > case.max_silence:
        yield f"the client gets nothing for {seen.silence} tokens"
    yield from (
        f"the engine's sampling lacks {text!r}" for text in case.engine_has if text not in seen.sampling
    )
    yield from (f"the engine's sampling has {text!r}" for text in case.engine_lacks if text in seen.sampling)
    if seen.allowed != list(map(spelled, case.grammar_allows)):
        yield f"the grammar allows {seen.allowed!r}"


def _strict_json(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=int)  # int() refuses NaN and Infinity
    except ValueError:
        return None
