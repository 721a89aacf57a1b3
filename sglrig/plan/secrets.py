"""Tells a key, a token or a password by its name or by its shape."""

import re

_NAME = re.compile(
    r"(\b|api)keys?$|(?<!per-)(?<!first-)\btoken$|secret|passw(or)?d|passphrase|\bpass$|-pwd?$|-pat$"
    r"|credential|\bauth(orization)?$"
)
TOKEN = r"\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-)[\w-]{16,}"
URL_USER = r"(?<=://)[^/\s\"']+(?=@)"  # with or without a password, since a token can stand for the user
# A setting in JSON or in a URL's query. A model's special token, such as "<eos>", is none.
_SETTING = re.compile(r"""([\w-]{1,100})(?:["']\s*:\s*["']|=)[^\s"'<&]{6}""")


def is_secret(name: str) -> bool:
    """Whether a flag's or a variable's name says that its value is a key, a token or a password."""
    return bool(_NAME.search(name.lower().replace("_", "-")))


def holds_a_secret(value: str) -> bool:
    return bool(re.search(f"{TOKEN}|{URL_USER}", value)) or any(map(is_secret, _SETTING.findall(value)))
