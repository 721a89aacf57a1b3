"""Takes keys and tokens out of text: those whose values are known, and those that look like one."""

import json
import re
from collections.abc import Iterable, Iterator

from sglrig.plan.secrets import TOKEN, URL_USER, is_secret

MASK = "[redacted]"
_SHORTEST = 6  # a shorter value would match ordinary words
# NAME=value, "name": "value", and --name value; inside JSON the quotes have backslashes.
# SGLang's counters, such as #new-token, are no settings.
_NAMED = re.compile(
    r"""(?<![\w#-])(?=(?P<name>[\w-]{1,100})(?P<joint>\\*["']?(?:[ \t]*[=:][ \t]*|,?\s+)\\*["']?)"""
    r"""(?P<value>(?:Bearer |Basic )?[^\s"'\\,}\]]+))"""
)
# A count, a switch, the next flag or a nested value, as in `ms_token: 12.5`.
_NO_SECRET = re.compile(r"\d{1,3}(\.\d+)?|None|null|[Ff]alse|[Tt]rue|(--|[{\[]).*")
_SHAPES = re.compile(rf"{TOKEN}|(?<=[Bb]earer )[\w.~+/=-]{{8,}}|{URL_USER}")


def _named(text: str) -> Iterator[re.Match[str]]:
    """Yields each setting in the text whose name says that its value is secret."""
    for match in _NAMED.finditer(text):
        is_a_setting = match["name"].startswith("--") or re.search(r"[=:]", match["joint"])
        if is_a_setting and is_secret(match["name"]) and not _NO_SECRET.fullmatch(match["value"]):
            yield match


def _masked_in_place(text: str) -> str:
    parts, at = [], 0
    for start, end in (match.span("value") for match in _named(text)):
        if start >= at:
            parts += [text[at:start], MASK]
            at = end
    return "".join([*parts, text[at:]])


def redact(texts: dict[str, str], known: Iterable[str]) -> dict[str, str]:
    """Takes the secrets out of the texts.

    A secret that one file names is taken out of all of them, unless it may be a word of a sentence.
    """
    named = (match["value"].split()[-1] for text in texts.values() for match in _named(text))
    values = {*known, *(value for value in named if not re.fullmatch(r"[a-z_]{1,19}", value))}
    spellings = {
        one for value in values if len(value) >= _SHORTEST for one in (value, json.dumps(value)[1:-1])
    }
    pattern = "|".join([*map(re.escape, sorted(spellings, key=len, reverse=True)), _SHAPES.pattern])
    return {name: _masked_in_place(re.sub(pattern, MASK, text)) for name, text in texts.items()}
