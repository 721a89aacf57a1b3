"""Recognises the command that starts an SGLang worker or a router, under whatever wraps it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

UNKNOWN = "\0"  # marks a value that only running the script would give
Program = Literal["sglang", "smg"]

_MODULES: dict[str, Program] = {
    "sglang.launch_server": "sglang",
    "sglang_router.launch_server": "sglang",
    "sglang_router.launch_router": "smg",
    "smg.launch_router": "smg",
}
_ROUTERS = ("smg", "sglang-router", "sgl-model-gateway")
_ONLY_NAME_ONE = ("echo", "printf", "pkill", "pgrep", "grep", "pip", "pip3", "logger", "command", "which")


@dataclass(frozen=True)
class Origin:
    """Where a command was found, and what it would start with."""

    name: str
    unit: str = ""
    folder: str = "/"
    home: str = "/root"


@dataclass(frozen=True)
class Launch:
    program: Program
    words: list[str]  # after the program and its verb
    env: dict[str, str]
    origin: Origin
    wrappers: list[str] = field(default_factory=list)  # the words before the program


def recognise(argv: Sequence[str], env: Mapping[str, str], origin: Origin) -> Launch | None:
    if not argv or program_name(argv[0]) in _ONLY_NAME_ONE:
        return None
    for at, (word, following) in enumerate(zip(argv, [*argv[1:], ""], strict=True)):
        program, skip, name = None, 2, program_name(word)
        if word == "-m":
            program = _MODULES.get(following)
        elif name == "sglang" and following == "serve":
            program = "sglang"
        elif name in _ROUTERS and (following == "launch" or following.startswith("--")):
            program, skip = "smg", 1 + (following == "launch")
        if program:
            wrappers = list(argv[:at])
            return Launch(
                program, list(argv[at + skip :]), {**env, **assignments(wrappers)}, origin, wrappers
            )
    return None


def assignments(words: Sequence[str]) -> dict[str, str]:
    """Returns the variables that `env A=1`, `docker run -e A=1` and the like set."""
    found = (re.fullmatch(r"(?:--env=)?([A-Z_][A-Z0-9_]*)=(.*)", word, re.DOTALL) for word in words)
    return {match[1]: match[2] for match in found if match}


def program_name(word: str) -> str:
    return PurePosixPath(word).name
