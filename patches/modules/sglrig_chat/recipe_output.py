"""Reads thought, answer and tool calls in place of `deepseek-recipe`, which still turns tokens into text.

The recipe tells a marker's token from the same letters spelled out. To keep that, each real marker
carries a seal through the recipe, and only a sealed marker counts as markup.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from .call_formats import DSML, DSML_MARKER, dsml
from .calls import CallReader
from .exchange import offered
from .reader import Piece
from .thought import Ending, Thought, ending

_SEAL = "\ufdd0\ufdef\ufdd1"  # noncharacters, which no text holds
_SEALED_MARKER = DSML_MARKER + _SEAL
_FORMATS = {"DeepSeek-V4-Pro": dsml(_SEALED_MARKER), "DeepSeek-V4.1-Flash": dsml(_SEALED_MARKER, is_v41=True)}
_THINK, _THINK_END, _END = "<think>", "</think>", "<｜end▁of▁sentence｜>"
_SEALED_THINK, _SEALED_THINK_END = "\ufdd3", "\ufdd2"
# V4 may end its thought a second time. That is no part of the answer, where a tag that it names is.
_STRAY_TAGS = re.compile(rf"\A[{_SEALED_THINK}{_SEALED_THINK_END}]+|(?<=[.!?。]){_SEALED_THINK_END}+")


class RecipeOutput:
    """`recipe` is SGLang's DeepSeekRecipe, and `stage` is where the prompt leaves the model's thinking."""

    def __init__(
        self, recipe: Any, stage: Any, reads_calls: bool, separates_reasoning: bool, as_json: bool
    ) -> None:
        is_v4 = recipe.model in _FORMATS  # a later model may have other tags, and is left to the recipe
        form = _FORMATS.get(recipe.model, DSML)
        tokenizer, thinking = recipe.hf_tokenizer, is_v4 and stage is not None and stage.starts_in_reasoning()
        self.reads_calls = is_v4 and reads_calls and not as_json
        self._tokenizer, self._is_v4 = tokenizer, is_v4
        sealed = {_THINK: _SEALED_THINK, _THINK_END: _SEALED_THINK_END} if is_v4 else {}
        sealed |= {DSML_MARKER: _SEALED_MARKER} if self.reads_calls else {}
        self._sealed = {tokenizer.token_to_id(marker): text for marker, text in sealed.items()}
        # The recipe finds the JSON in an answer only once it has seen the thought's end itself.
        self._awaited = tokenizer.token_to_id(_THINK_END) if thinking and as_json else None
        self._thought = Thought(form, _SEALED_THINK_END, separates_reasoning) if thinking else None
        self._reader = CallReader(form, offered())
        self._ending: Ending | None = None
        self._has_begun, self._last_said = False, ""

    def seal(self, tokens: list[int]) -> list[int]:
        if self._sealed.keys().isdisjoint(tokens):
            return tokens
        sealed: list[int] = []
        for token in tokens:
            sealed += _tokens_of(self._tokenizer, self._sealed[token]) if token in self._sealed else [token]
            if token == self._awaited:
                sealed, self._awaited = [*sealed, token], None
        return sealed

    def note_end(self, finish_reason: Mapping[str, Any]) -> None:
        matched = finish_reason.get("matched")
        stops = [matched] if isinstance(matched, int) else []  # any but the end token is the client's
        self._ending = ending(finish_reason, self._tokenizer.token_to_id(_END), stops)

    def read(self, reasoning: str, content: str, last: bool) -> tuple[str, str, list[Piece]]:
        if not self._is_v4:
            return reasoning, content, []
        if self._thought:
            text = (
                reasoning + content if self._has_begun else (reasoning + content).removeprefix(_SEALED_THINK)
            )
            self._has_begun = self._has_begun or bool(reasoning or content)
            reasoning, content = self._thought.feed(text, last, self._ending)
        pieces: list[Piece] = []
        if self.reads_calls and (content or last):
            content, pieces = self._reader.feed(content, last)
        for piece in pieces:
            piece.arguments = _unsealed(piece.arguments)
        return (
            reasoning and _unsealed(reasoning),
            content and _unsealed(self._without_strays(content)),
            pieces,
        )

    def _without_strays(self, answer: str) -> str:
        if _SEALED_THINK_END in answer or _SEALED_THINK in answer:
            answer = _STRAY_TAGS.sub("", self._last_said + answer)[len(self._last_said) :]
        self._last_said = answer[-1:] or self._last_said
        return answer


@cache
def _tokens_of(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def _unsealed(text: str) -> str:
    return text.replace(_SEAL, "").replace(_SEALED_THINK, _THINK).replace(_SEALED_THINK_END, _THINK_END)
