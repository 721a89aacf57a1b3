"""Finds in the journal the services that systemd had to start again, and why each ended."""

import json
import re
import subprocess
from collections.abc import Container, Iterator, Mapping

from sglrig.agent.canary.report import CanaryFinding
from sglrig.agent.diagnosis.log import diagnose
from sglrig.agent.hooks.stages import STALLED
from sglrig.agent.router import SMG_IS_FROZEN
from sglrig.agent.router.record import without_quotes
from sglrig.agent.system import journal_command

_UNIT_FAILED = "MESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c"  # from systemd's catalogue
_LINES = 5000  # each of eight ranks may print its own traceback
_EXIT = re.compile(r"Main process exited, code=(\w+), status=(\S+)")
_ERROR = re.compile(r"(\w+(?:Error|Exception)): (.*)")
_ACTION = "systemd is starting it again."


def crashes(services: Mapping[str, str], seconds: int, known: Container[str]) -> Iterator[CanaryFinding]:
    """Yields the failures of the last `seconds`, but for the runs in `known`. `services` names each unit."""
    argv = [
        "journalctl",
        "--quiet",
        "--boot",
        "--output=json",
        f"--since=-{seconds}s",
        "_PID=1",
        _UNIT_FAILED,
    ]
    for line in _output(argv).splitlines():
        entry = json.loads(line)
        name, run = services.get(entry.get("UNIT")), entry.get("INVOCATION_ID", "")
        if name and run not in known:
            yield crash_in(
                _output(journal_command(_LINES, run, entry["UNIT"])), name, entry.get("UNIT_RESULT", ""), run
            )


def _output(argv: list[str]) -> str:
    return subprocess.run(argv, capture_output=True, errors="replace").stdout


def crash_in(log: str, name: str, result: str, run: str = "") -> CanaryFinding:
    """Explains one run. Of the log it repeats only an error's first clause, which quotes no request."""
    exits = _EXIT.findall(log)
    how = f"it was ended by signal {exits[-1][1]}" if exits and exits[-1][0] != "exited" else "it exited"
    detail = f"it crashed: {how}"
    if result == "watchdog":
        detail = "the proxy was frozen, so systemd's watchdog ended it"
    elif result == "oom-kill":
        detail = "it crashed: the machine ran out of memory, and the kernel ended it"
    elif name == "router":
        detail = "smg was frozen, so the proxy ended it" if f"\n{SMG_IS_FROZEN}" in f"\n{log}" else detail
    elif (found := diagnose([log])).causes:
        detail = f"it crashed: {found.causes[0].summary}. To fix that, {found.causes[0].fix}"
    elif STALLED in log:
        detail = "its start stalled"
    elif error := _ERROR.search(found.last_error or ""):
        detail = f"it crashed: {error[1]}: {without_quotes(error[2])}"
    elif child := re.search(r"Subprocess (\w+) \(pid=\d+\) crashed with exit code (-?\d+)", log):
        detail = f"it crashed: its process {child[1]} ended with code {child[2]}"
    was_stopped = bool(re.search(r"(?m)^Stopping sglrig", log))  # SGLang may end a drain by killing itself
    return CanaryFinding("crashed", name, detail, _ACTION, run, is_planned=was_stopped)
