"""Runs sglrig as a user does."""

import io
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from pathlib import Path

import pytest

from sglrig.cli import run

CHECKOUT = Path(__file__).parents[2]
SGLRIG = Path(sys.executable).with_name("sglrig")
IN_PROCESS = ContextVar("in_process", default=False)


def sglrig(*words, program=SGLRIG, expect=0, cwd=".", **options):
    """Returns stdout and stderr together. A plain command runs in this process, which saves its imports."""
    if IN_PROCESS.get() and program == SGLRIG and not options and words[0] not in ("run", "demo"):
        with chdir(cwd):
            status, said = _in_process(list(map(str, words)))
    else:
        both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run([program, *words], text=True, timeout=1800, cwd=cwd, **both, **options)
        status, said = result.returncode, result.stdout
    assert status == expect, said
    return said


def _in_process(words):
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(output), redirect_stderr(output), pytest.raises(SystemExit) as ended:
        run(words)
    return ended.value.code, output.buffer.getvalue().decode()
