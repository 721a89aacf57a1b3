"""Keeps a unit's private variables in a file that only root reads.

In a release, they follow the unit's text under a heading. Here that text becomes two files, and one again.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.system import read

HEADING = "\n# The variables of its EnvironmentFile, which only root reads\n"
_VARIABLE = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"\n', re.DOTALL)


def variables_file(unit: str) -> Path:
    return layout.SECRETS / f"{Path(unit).name}.env"


def as_environment_file(variables: Mapping[str, str]) -> str:
    escaped = {name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in variables.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items())


def joined(public: str, variables: str) -> str:
    return public + HEADING + variables if variables else public


def split(text: str) -> tuple[str, str]:
    """Returns the text of the unit's own file, and that of its variables' file."""
    public, _, variables = text.partition(HEADING)
    return public, variables


def private_variables(text: str) -> dict[str, str]:
    return {name: re.sub(r"\\(.)", r"\1", value) for name, value in _VARIABLE.findall(split(text)[1])}


def without_values(text: str) -> str:
    """Returns a unit's text for showing."""
    return joined(split(text)[0], "".join(f"{name}=...\n" for name in private_variables(text)))


def installed_text(unit: str) -> str:
    public, file = read(layout.UNITS / unit), variables_file(unit)
    return joined(public, read(file) if f"EnvironmentFile={file}\n" in public else "")
