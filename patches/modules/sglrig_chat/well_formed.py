"""Counts the calls that a model wrote as its format says. The reader had to repair any others."""

import json
import re
from contextlib import suppress
from functools import cache

from .call_formats import JSON_CALLS, CallFormat

# A letter for each tag: a block, a call and a parameter, with capitals for those that open. x is other text.
_BLOCK = re.compile(r"B(?:C(?:Px?p)*c|E)+b")


def count(answer: str, form: CallFormat) -> int:
    if form is JSON_CALLS:
        blocks = (one.partition(form.block_end) for one in answer.split(form.block)[1:])
        return sum(_is_a_call(text) for text, closed, _ in blocks if closed)
    letters = "".join(str(found.lastgroup) for found in _tags(form).finditer(answer))
    blocks_in_order = "".join(_BLOCK.findall(re.sub("x+", "x", letters)))
    return blocks_in_order.count("C") + blocks_in_order.count("E")


@cache
def _tags(form: CallFormat) -> re.Pattern[str]:
    patterns = {
        "B": re.escape(form.block),
        "E": re.escape(form.call) + "[^<>]*/>",  # a call without arguments
        "C": re.escape(form.call) + "[^<>]*>",
        "P": re.escape(form.parameter) + "[^<>]*>",
        "p": re.escape(form.parameter_end),
        "c": re.escape(form.call_end),
        "b": re.escape(form.block_end),
        "x": r"\S[^<]*",
    }
    return re.compile("|".join(f"(?P<{letter}>{pattern})" for letter, pattern in patterns.items()))


def _is_a_call(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"name": str(), "arguments": dict()}:
                return True
    return False
