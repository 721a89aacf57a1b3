"""Refuses a text that cannot fit the context, before its tokens use up the worker's memory."""

from collections.abc import Iterator
from typing import Any

from .exchange import Json

MOST_CHARACTERS_A_TOKEN = 16
_USUAL_CHARACTERS_A_TOKEN = 4
_PIECE = 1 << 15  # characters. A tokenizer takes some hundred bytes of memory for each
_SHORTEST_COUNTED = 64  # characters. Roles, types and ids are not in the prompt as they are written
_MEDIA = ("image", "image_url", "input_image", "video_url", "audio_url", "reasoning", "thinking")
_NOT_TEXT = ("image_url", "video_url", "audio_url", "source", "encrypted_content", "signature")  # in those
_REASONING = ("reasoning", "reasoning_content", "thinking")


def check_size(body: Json, size: int, manager: Any) -> None:
    """Refuses text that cannot fit, in bounded memory. `size` is that of the body, in bytes."""
    context = manager.model_config.context_len
    if size <= _USUAL_CHARACTERS_A_TOKEN * context:
        return
    characters = sum(map(len, _texts(body, ())))
    if characters > MOST_CHARACTERS_A_TOKEN * context:
        raise _too_long(characters // _USUAL_CHARACTERS_A_TOKEN, context)
    if characters <= _USUAL_CHARACTERS_A_TOKEN * context or manager.server_args.allow_auto_truncate:
        return
    # A template may leave earlier reasoning out, so it is not counted.
    text = "\n".join(one for one in _texts(body, _REASONING) if len(one) >= _SHORTEST_COUNTED)
    tokens = 0
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE]
        tokens += len(manager.tokenizer.encode(piece, add_special_tokens=False))
        if tokens > 1.02 * context:  # each cut may add a token
            raise _too_long(tokens * len(text) // (start + len(piece)), context)


def _too_long(tokens: int, context: int) -> ValueError:
    return ValueError(
        f"The input (about {tokens} tokens) is longer than the model's context length ({context} tokens)."
    )


def _texts(value: object, without: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for one in value:
            yield from _texts(one, without)
    elif isinstance(value, dict) and value.get("type") not in without:
        for key, one in value.items():
            if key not in without and not (key in _NOT_TEXT and value.get("type") in _MEDIA):
                yield from _texts(one, without)
