"""Reads the tool calls in place of `deepseek-recipe`, which still turns tokens into thought and answer.

The recipe tells a marker's token from the same letters spelled out. To keep that, each real marker
carries a seal through the recipe, and only a sealed marker counts as markup.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from .call_formats import DSML_MARKER, dsml
from .calls import CallReader, Piece
from .exchange import offered_schemas
from .thought import Ending, Thought, ending

_SEAL = "\ufdd0\ufdef\ufdd1"  # noncharacters, which no text holds
_SEALED = dsml(DSML_MARKER + _SEAL)
_THINK_END, _END = "</think>", "<｜end▁of▁sentence｜>"
_LATER_THINK_END = "\ufdd0\ufdef\ufdd2"  # the recipe drops this token, and an argument may hold it


class RecipeOutput:
    """`recipe` is SGLang's DeepSeekRecipe, and `stage` is where the prompt leaves the model's thinking."""

    def __init__(self, recipe: Any, stage: Any, reads_calls: bool, separates_reasoning: bool) -> None:
        is_v4 = recipe.model == "DeepSeek-V4-Pro"  # V4.1 has other tags, and is left to the recipe
        tokenizer, thinking = recipe.hf_tokenizer, is_v4 and stage is not None and stage.starts_in_reasoning()
        self.reads_calls = is_v4 and reads_calls
        self._tokenizer, self._separates = tokenizer, separates_reasoning
        self._marker, self._think_end = tokenizer.token_to_id(DSML_MARKER), tokenizer.token_to_id(_THINK_END)
        self._thought = Thought(_SEALED) if thinking else None
        self._closed = not thinking
        self._reader = CallReader(_SEALED, offered_schemas())
        self._ending: Ending | None = None

    def seal(self, tokens: list[int]) -> list[int]:
        if self._marker not in tokens and self._think_end not in tokens:
            return tokens
        sealed: list[int] = []
        done = 0
        for at in sorted([*_places(tokens, self._marker), *_places(tokens, self._think_end)]):
            if tokens[at] == self._think_end and not self._closed:
                self._closed = True
            elif self.reads_calls:
                text = _SEALED.marker if tokens[at] == self._marker else _LATER_THINK_END
                sealed += tokens[done:at] + _tokens_of(self._tokenizer, text)
                done = at + 1
        return sealed + tokens[done:]

    def note_end(self, finish_reason: Mapping[str, Any]) -> None:
        matched = finish_reason.get("matched")
        stops = [matched] if isinstance(matched, int) else []  # any but the end token is the client's
        self._ending = ending(finish_reason, self._tokenizer.token_to_id(_END), stops)

    def read(self, reasoning: str, content: str, last: bool) -> tuple[str, str, list[Piece]]:
        if self._thought:
            reasoning = self._thought.add(reasoning)
            if self._closed and (content or last):
                reasoning += self._thought.close()
                self._thought = None
            elif last:
                rest, answer = self._thought.end(self._ending)
                reasoning += rest
                content += answer if self._separates or _SEAL in answer else ""
        pieces: list[Piece] = []
        if self.reads_calls and (content or last):
            content, pieces = self._reader.feed(content, last)
        for piece in pieces:
            piece.arguments = _unsealed(piece.arguments, _THINK_END)
        return reasoning and _unsealed(reasoning, ""), content and _unsealed(content, ""), pieces


def _places(tokens: list[int], token: int) -> Iterator[int]:
    at = -1
    with suppress(ValueError):
        while True:
            at = tokens.index(token, at + 1)
            yield at


@cache
def _tokens_of(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def _unsealed(text: str, think_end: str) -> str:
    return text.replace(_SEAL, "").replace(_LATER_THINK_END, think_end)
