"""Learns from a chat template how its model thinks and calls tools, by rendering short conversations."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import Any

from sglrig.agent.canary.questions import WEATHER
from sglrig.agent.system import Json

QUESTION, THOUGHT, ANSWER = "Is it raining in Lyon?", "I should think about rain.", "No, it is dry."
ARGUMENTS = {"city": "Lyon"}
TOOLS = [{"type": "function", "function": WEATHER}]
SWITCHES = ("thinking", "enable_thinking")  # those that the patches set

_ASKED = {"role": "user", "content": QUESTION}
_CALL_ID = "call12345"  # Mistral's templates take nine letters and digits
_WAYS_TO_HOLD_A_THOUGHT: list[Json] = [
    *({key: THOUGHT} for key in ("reasoning_content", "reasoning", "thinking")),
    {"content": [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": ANSWER}]},
]
_THINK_TAG = re.compile(r"(<|◁)/?((?:\w+:)?think(?:ing)?[>▷])")
_AROUND_A_THOUGHT = re.compile(rf"([<\[][^<\[]*){re.escape(THOUGHT)}\s*([<\[].*?[>\]])")
_EXAMPLE_CALL = re.compile(
    r'(<[^<>\s]+>\s*)?\{"name": [^{}]*?"(arguments|parameters)": [^{}]*\}(?(1)(\s*</[^<>\s]+>))'
)
_HALF_A_TAG = re.compile(r"[<\[][^<>\[\]]*$")


@dataclass
class Template:
    """Each reply is the text that the model would write, or None if the template does not show it."""

    tokenizer: Any

    @cached_property
    def has_a_switch(self) -> bool:
        return self.prompt(thinks=True) != self.prompt(thinks=False)

    @cached_property
    def opens_the_thought(self) -> bool:
        return (self.thoughtful_reply or "").lstrip().startswith(THOUGHT)

    @property
    def frames_the_answer(self) -> bool:
        """Whether even an answer without a thought comes in markers, which a parser must take off."""
        return self.plain_reply.strip() != ANSWER

    @cached_property
    def shows_tools(self) -> bool:
        return WEATHER["name"] in self.prompt(thinks=False, tools=TOOLS)

    @cached_property
    def keeps_reasoning(self) -> bool:
        """Whether the thought before a call is still in the prompt when the call's result comes."""
        return THOUGHT in self._after_a_result

    @cached_property
    def keeps_calls(self) -> bool:
        """Whether a call is still in the prompt when its result comes. It is true where nothing tells."""
        since = self._after_the_question(self._after_a_result)
        return not (self.shows_tools and since) or ARGUMENTS["city"] in since

    @cached_property
    def thoughtful_reply(self) -> str | None:
        prompt = self._after_the_question(self.prompt(thinks=True))
        for way in _WAYS_TO_HOLD_A_THOUGHT:
            whole = self._exchange({"content": ANSWER} | way, thinks=True)
            if (
                whole.startswith(prompt)
                and THOUGHT in whole
                and ANSWER in whole
                and "'thinking'" not in whole
            ):
                return whole[len(prompt) : whole.rindex(ANSWER)] + ANSWER
        if not self._markers:
            return None
        opening, closing = self._markers
        return f"{'' if self._is_open(prompt) else opening}\n{THOUGHT}\n{closing}\n{ANSWER}"

    @cached_property
    def plain_reply(self) -> str:
        return self._written({"content": ANSWER}) or ANSWER

    @cached_property
    def calling_reply(self) -> str | None:
        """Returns a call, as the template writes an earlier one, or else as its instructions ask for one."""
        for arguments in (ARGUMENTS, json.dumps(ARGUMENTS)):
            if WEATHER["name"] in (reply := self._written(self._calling(arguments), TOOLS)):
                return reply
        if example := _EXAMPLE_CALL.search(self.prompt(thinks=False, tools=TOOLS)):
            opening, key, closing = example.groups("")
            return self._after_a_thought(
                opening + json.dumps({"name": WEATHER["name"], key: ARGUMENTS}) + closing
            )
        return None

    def prompt(self, thinks: bool, tools: list[Json] | None = None) -> str:
        return self._render([_ASKED], thinks, tools, opens_a_turn=True)

    @cached_property
    def _markers(self) -> tuple[str, str] | None:
        """Returns what opens a thought and what closes it: by name, or from a thought before a call."""
        if tag := _THINK_TAG.search(str(self.tokenizer.chat_template)):
            return f"{tag[1]}{tag[2]}", f"{tag[1]}/{tag[2]}"
        around = _AROUND_A_THOUGHT.search(self._after_a_result)
        return (around[1].rstrip(), around[2]) if around else None

    @cached_property
    def _after_a_result(self) -> str:
        result = {"role": "tool", "tool_call_id": _CALL_ID, "name": WEATHER["name"], "content": "Dry."}
        turn = self._calling(ARGUMENTS) | {"reasoning_content": THOUGHT}
        return self._render([_ASKED, turn, result], True, TOOLS, opens_a_turn=True)

    def _is_open(self, prompt: str) -> bool:
        return bool(self._markers and prompt.rstrip().endswith(self._markers[0]))

    def _after_a_thought(self, text: str) -> str:
        """Closes the thought first, for a template that opens one whatever its switch says."""
        is_open = self._markers and self._is_open(self.prompt(thinks=False))
        return f"{THOUGHT}\n{self._markers[1]}\n{text}" if is_open and self._markers else text

    def _written(self, message: Json, tools: list[Json] | None = None) -> str:
        """Returns an assistant's turn with thinking off, less what the prompt holds and the last token."""
        prompt = self._after_the_question(self.prompt(False, tools))
        whole = self._exchange(message, False, tools)
        shared = commonprefix([prompt, whole])  # noqa: RUF071 (these are no paths)
        turn = whole[len(shared if shared == prompt else _HALF_A_TAG.sub("", shared)) :]
        turn = turn.rpartition(self._markers[1])[2] if self._markers else turn
        ending = self._exchange({"content": ANSWER}, False, tools).rpartition(ANSWER)[2]
        return self._after_a_thought(turn.removesuffix(ending)) if turn else ""

    def _calling(self, arguments: Json | str) -> Json:
        call = {
            "id": _CALL_ID,
            "type": "function",
            "function": {"name": WEATHER["name"], "arguments": arguments},
        }
        return {"role": "assistant", "content": "", "tool_calls": [call]}

    def _exchange(self, message: Json, thinks: bool, tools: list[Json] | None = None) -> str:
        turns = [_ASKED, {"role": "assistant"} | message]
        return self._after_the_question(self._render(turns, thinks, tools, opens_a_turn=False))

    def _after_the_question(self, text: str) -> str:
        return text.partition(QUESTION)[2]

    def _render(
        self, messages: list[Json], thinks: bool, tools: list[Json] | None, opens_a_turn: bool
    ) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages,
                    tools,
                    add_generation_prompt=opens_a_turn,
                    tokenize=False,
                    **dict.fromkeys(SWITCHES, thinks),
                )
            )
        except Exception:  # a template refuses a form of message with whichever exception its code meets
            return ""
