"""Holds a worker's parsers against its chat template, and chooses those that are left to `auto`.

SGLang guesses parsers from words in the template, and a wrong guess fails silently. Here each parser must
read the replies that the template shows, through SGLang's own chat handler, streamed and whole.
"""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sglrig.agent.canary.questions import WEATHER
from sglrig.agent.rehearsal.chat import ChatLayer, Heard
from sglrig.agent.rehearsal.template import ANSWER, ARGUMENTS, QUESTION, SWITCHES, THOUGHT, TOOLS, Template
from sglrig.agent.system import Json

logger = logging.getLogger("sglang.sglrig")  # the rehearsal reports the warnings under `sglang`

AUTO = "auto"
_V4 = {"reasoning_parser": "deepseek-v4", "tool_call_parser": "deepseekv4"}
# Several parsers may read one format. These come before the others, since most models use them.
_COMMON = ("qwen3", "deepseek-r1", "deepseek-v3", "qwen3_coder", "hermes", "llama3")
_ASKED: Json = {"messages": [{"role": "user", "content": QUESTION}]}
_ON: Json = {"chat_template_kwargs": dict.fromkeys(SWITCHES, True)}
_HIGH: Json = {"reasoning_effort": "high"}
_OFF: list[Json] = [{"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}]


class Misfit(Exception):
    """A parser does not fit, or none is known to. The message names the flag to set."""


@dataclass(frozen=True)
class _Choice:
    flag: str
    asked: str | None
    guess: str | None  # SGLang's
    known: Iterable[str]
    is_needed: bool
    fault_of: Callable[[str], str | None]
    unshown: str = ""  # what the model writes and its template does not show, so that no parser can be judged
    why_none_fits: str = "fits none of SGLang's parsers"

    def made(self) -> str | None:
        if self.asked is None or (self.asked == AUTO and not self.is_needed):
            return None
        fault = None if self.asked == AUTO else self.fault_of(self.asked)
        if self.asked != AUTO and not fault:
            return self.asked
        fit = self._first_fit() if self.is_needed else "false"
        if self.asked == AUTO:
            if fit:
                return fit
            why = f"does not show {self.unshown}" if self.unshown else self.why_none_fits
            guess = f", such as SGLang's guess, {self.guess}," if self.guess else ""
            raise Misfit(
                f"the chat template {why}: under args, set {self.flag} to a parser{guess} or to false"
            )
        if fit:
            raise Misfit(
                f"{self.flag} {self.asked} does not fit the chat template ({fault}): "
                f"under args, set {self.flag}: {fit}"
            )
        logger.warning(
            f"{self.flag} {self.asked} is left to the smoke test, since no parser reads the template's form"
        )
        return self.asked

    def _first_fit(self) -> str | None:
        known = [name for name in self.known if not name.startswith("sglrig-")]
        ranked = (name for name in dict.fromkeys([self.guess, *_COMMON, *known]) if name in known)
        return (
            None
            if self.unshown
            else next((name for name in ranked if name and not self.fault_of(name)), None)
        )


def fitting(asked: Json, rehearsed: Json, server_args: Any, config: Any) -> Json:
    """Returns the fields of `Detected`. `asked` has the flags' parsers, and `resolved` SGLang's guesses."""
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    layer = ChatLayer(server_args, config, rehearsed)
    if not layer.renders_with_jinja:
        return _of_an_encoder(asked, rehearsed, layer.handler(None, None).chat_encoding_spec == "dsv4")
    template = Template(layer.tokenizer)
    if not template.prompt(thinks=True):
        raise ValueError("the chat template cannot be rendered")
    thinks, named = template.has_a_switch or template.opens_the_thought, asked["reasoning_parser"] != AUTO
    guess = None if named else rehearsed["reasoning_parser"]
    reasoning = _Choice(
        "reasoning-parser",
        asked["reasoning_parser"],
        guess,
        ReasoningParser.DetectorMap,
        # Some templates only cut thoughts out of earlier turns. A marker in a reply fails the smoke test.
        is_needed=thinks
        or bool(template.thoughtful_reply and (named or guess or template.frames_the_answer)),
        fault_of=partial(_reasoning_fault, layer, _conversations(layer, template, named)),
        unshown="" if template.thoughtful_reply else "how the model writes a thought",
        why_none_fits=_Choice.why_none_fits if thinks else "does not show whether the model thinks",
    ).made()
    tools = _Choice(
        "tool-call-parser",
        asked["tool_call_parser"],
        rehearsed["tool_call_parser"],
        FunctionCallParser.ToolCallParserEnum,
        is_needed=template.shows_tools,
        fault_of=partial(_call_fault, layer, template, reasoning),
        unshown="" if template.calling_reply else "how the model writes a call",
    ).made()
    return {
        "reasoning_parser": reasoning,
        "tool_call_parser": tools,
        "thinks": bool(reasoning) and thinks,
        "thinking_switch": template.has_a_switch,
        "keeps_reasoning": template.keeps_reasoning,
        "keeps_calls": template.keeps_calls,
    }


def _of_an_encoder(asked: Json, rehearsed: Json, is_v4: bool) -> Json:
    """SGLang's code for a model comes with its own parsers, and a model with no chat format has none."""
    for name, own in _V4.items() if is_v4 else ():
        if asked[name] not in (None, AUTO, own):
            flag = name.replace("_", "-")
            raise Misfit(
                f"{flag} {asked[name]} does not read DeepSeek-V4's replies: under args, set {flag}: {own}"
            )
    chosen = {name: own if is_v4 and asked[name] else rehearsed[name] for name, own in _V4.items()}
    thinks = chosen["reasoning_parser"] == _V4["reasoning_parser"]
    return chosen | {"thinks": thinks, "thinking_switch": thinks}


@dataclass(frozen=True)
class _Conversation:
    name: str
    fields: Json  # of the request
    reply: str
    turns_thinking_off: bool = False


def _conversations(layer: ChatLayer, template: Template, is_named: bool) -> list[_Conversation]:
    """Returns each way in which the model may reply, to the requests that the template takes."""

    def prompt_of(fields: Json) -> list[int]:
        return layer.ask(bare, _ASKED | fields, ANSWER).prompt

    bare, thoughtful, plain = layer.handler(None, None), template.thoughtful_reply, template.plain_reply
    found = [_Conversation("with a thought", fields, thoughtful) for fields in (_ON, _HIGH) if thoughtful]
    if template.has_a_switch:
        found += [_Conversation("with thinking off", fields, plain, bool(thoughtful)) for fields in _OFF]
    elif template.opens_the_thought:
        found += [_Conversation("when asked not to think", fields, plain) for fields in _OFF]
    elif not (thoughtful and is_named):  # with a parser's name, the owner says that the model does think
        # A request that changes it may be asking for a thought, in the template's own way.
        usual = prompt_of({})
        same = [fields for fields in ({}, _ON, _HIGH) if prompt_of(fields) == usual]
        found += [_Conversation("without a thought", fields, plain) for fields in (*same, *_OFF)]
    return [one for one in found if prompt_of(one.fields)]


def _reasoning_fault(layer: ChatLayer, conversations: list[_Conversation], parser: str) -> str | None:
    thinking_prompts = []
    for one in conversations:
        for heard in _hearings(layer, parser, None, one.fields, one.reply):
            wanted = THOUGHT if THOUGHT in one.reply else "", ANSWER
            if heard.error or (heard.reasoning.strip(), heard.content.strip()) != wanted:
                return f"{one.name}, {_described(heard)}"
            if not one.turns_thinking_off:
                thinking_prompts.append(heard.prompt)
            elif heard.prompt in thinking_prompts:
                return f"{json.dumps(one.fields)} does not turn thinking off"
    return None


def _call_fault(layer: ChatLayer, template: Template, reasoning: str | None, parser: str) -> str | None:
    if not template.shows_tools:
        return "the model is not shown its tools"
    fields = {"tools": TOOLS, "chat_template_kwargs": dict.fromkeys(SWITCHES, False)}
    for heard in (
        _hearings(layer, reasoning, parser, fields, template.calling_reply) if template.calling_reply else ()
    ):
        with suppress(ValueError):
            if [(name, json.loads(text)) for name, text in heard.calls.values()] == [
                (WEATHER["name"], ARGUMENTS)
            ]:
                continue
        return f"for a call, {_described(heard)}"
    return None


def _hearings(
    layer: ChatLayer, reasoning: str | None, tools: str | None, fields: Json, reply: str
) -> Iterable[Heard]:
    try:
        handler = layer.handler(reasoning, tools)
    except Exception as error:  # a parser for another model may raise anything
        yield Heard(error=str(error))
        return
    if handler.chat_encoding_spec:
        yield Heard(error="SGLang would put its own encoder in the template's place")
    for stream in (False, True):
        yield layer.ask(handler, _ASKED | fields | {"stream": stream}, reply)


def _described(heard: Heard) -> str:
    if heard.error:
        return f"the request fails ({heard.error[:200]})"
    calls = "".join(f", the call {name}({arguments})" for name, arguments in heard.calls.values())
    return (
        f"a client gets the reasoning {heard.reasoning[:80]!r}{calls} and the content {heard.content[:80]!r}"
    )
