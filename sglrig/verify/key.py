"""Reads the exported API key, and keeps each key that is in use out of all that is printed."""

import json
import os

from sglrig.base.errors import Refused

VARIABLE = "SGLRIG_API_KEY"
_SHOWN = 160
_in_use: set[str] = set()


def api_key() -> str:
    """Returns the exported key. OPENAI_API_KEY is never read: it belongs to another server."""
    key = os.environ.get(VARIABLE, "").strip()
    if not all("!" <= character <= "~" for character in key):
        raise Refused(f"{VARIABLE} holds a space, or a character outside ASCII", "set it to the key alone")
    return key


def conceal(key: str) -> None:
    _in_use.update({key, json.dumps(key)[1:-1]} - {""})


def keyless(text: str, shortest: int = 0) -> str:
    """Takes the keys out. One that is as short as a word may match by chance, so `shortest` can spare it."""
    for key in sorted(_in_use, key=len, reverse=True):
        text = text.replace(key, "[key]") if len(key) >= shortest else text
    return text


def excerpt(said: object, length: int = _SHOWN) -> str:
    """Returns a server's text as one short, quoted line. It can neither show the key nor drive a terminal."""
    text = keyless(str(said))
    return repr(text if len(text) <= length else f"{text[: length * 2 // 3]}…{text[-length // 3 :]}")
