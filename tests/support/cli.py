"""Runs sglrig as a user does."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SGLRIG = Path(sys.executable).with_name("sglrig")


def sglrig(*words, program=SGLRIG, expect=0, **options):
    """Returns stdout and stderr together."""
    result = subprocess.run(
        [program, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
        **options,
    )
    assert result.returncode == expect, result.stdout
    return result.stdout
