"""The API key comes from the environment, and stays out of all that is printed."""

import os

from sglrig.base.errors import Refused

VARIABLE = "SGLRIG_API_KEY"
_SHOWN = 160


def api_key() -> str:
    """Returns the exported key. OPENAI_API_KEY is never read: it belongs to another server."""
    key = os.environ.get(VARIABLE, "").strip()
    if not all("!" <= character <= "~" for character in key):
        raise Refused(f"{VARIABLE} holds a space, or a character outside ASCII", "set it to the key alone")
    return key


def excerpt(said: object, length: int = _SHOWN) -> str:
    """Returns a server's text as one short, quoted line. It can neither show the key nor drive a terminal."""
    text = str(said).replace(key, "[key]") if (key := api_key()) else str(said)
    return repr(text if len(text) <= length else f"{text[: length * 2 // 3]}…{text[-length // 3 :]}")
