"""The two ways in which a command ends badly. The CLI prints them without a traceback."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Problem:
    """What is wrong and where, a hint at the fix, and any output that shows it."""

    message: str
    help: str = ""
    evidence: str = ""

    def __str__(self) -> str:
        lines = [f"error: {self.message}"]
        lines += [f"  | {line}" for line in self.evidence.splitlines()]
        if self.help:
            lines.append("  help: " + self.help.replace("\n", "\n        "))
        return "\n".join(lines)


class SglrigError(Exception):
    exit_code: int

    def __init__(self, message: str, help: str = "", evidence: str = "", more: Sequence[Problem] = ()):
        self.problems = [Problem(message, help, evidence), *more]

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> Self:
        first, *more = problems
        return cls(first.message, first.help, first.evidence, more)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Failed(SglrigError):
    """It ran, and something failed."""

    exit_code = 1


class Refused(SglrigError):
    """The input was refused, and nothing was touched."""

    exit_code = 2


def refuse_any(problems: Sequence[Problem]) -> None:
    if problems:
        raise Refused.of(problems)


def tail(text: str, lines: int = 25) -> str:
    """Returns the end of some output, short enough to read."""
    return "\n".join(line[:300] for line in text.strip().splitlines()[-lines:])
