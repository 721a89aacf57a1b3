"""`logs`: the journal of a host's services."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from sglrig.agent import layout
from sglrig.agent.records import RecordFilter, RecordsFile, find_records
from sglrig.base.console import say, warn
from sglrig.base.durations import LONGEST
from sglrig.base.errors import Failed, Refused
from sglrig.deploy.operate.selection import units_named
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.host.requests import request_id
from sglrig.host.state import read_state
from sglrig.plan import plan_if_it_can
from sglrig.plan.model import MAIN, HostRef

LINES = 100
# journalctl's own --grep is not in every build, and its order differs between versions.
_FILTERED = """
pattern=$1 last=$2 lines=$3
shift 3
{ "$@" || kill $$; } | grep --text --line-buffered -iE -e "$pattern" | $last $lines
"""


def logs(
    ref: HostRef,
    service: str | None,
    lines: int | None,
    follow: bool,
    since: str | None = None,
    grep: str | None = None,
    request: str | None = None,
) -> None:
    """Prints the last `lines` that match. By default those are 100, or all that `since` takes in."""
    if request is not None and grep is not None:
        raise Refused("--request is a search, and so is --grep", "give one of them")
    request = None if request is None else request_id(request)
    period = [] if since is None else [f"--since={_as_journalctl_takes(since)}"]
    lines = LINES if lines is None and not period else lines
    with Connections(ref) as connections, ExitStack() as stack:
        wanted = _units(connections, service)
        pattern = grep if request is None else _lines_of(connections.main, request)
        printers = stack.enter_context(ThreadPoolExecutor(len(wanted) if follow else 1))
        _refuse_what_cannot_be_read(connections.main, period, pattern)
        readers = []
        for machine, units in wanted.items():
            if len(wanted) > 1 and machine and not connections.reaches(machine):
                warn(connections.unreachable[machine].problems[0].message)
                continue
            argv = connections[machine].argv(command(units, period, lines, follow, pattern))
            readers.append(
                subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace")
            )
            stack.callback(readers[-1].terminate)
        if any(list(printers.map(_print, readers))):
            raise Failed(f"journalctl failed on {ref.ssh}")


def _units(connections: Connections, service: str | None) -> dict[str, list[str]]:
    """Returns the release's units by machine, and those that a failed deploy of the file has left logs of."""
    release = None
    try:
        release = read_state(connections).release
    except Refused as error:
        warn(error.problems[0].message)
    live, planned = (
        release.plan_for(connections.host) if release else None,
        plan_if_it_can(connections.host),
    )
    if not (first := live or planned):
        return {MAIN: [f"sglrig-{service or ''}*"]}
    found: dict[str, list[str]] = {}
    for plan in filter(None, [live, planned]):
        with suppress(Refused):
            for machine, units in units_named(plan, service).items():
                if machine in first.addresses:
                    found[machine] = list(dict.fromkeys([*found.get(machine, ()), *units]))
    return found or units_named(first, service)


def command(
    units: list[str], period: list[str], lines: int | None, follow: bool, pattern: str | None
) -> list[str]:
    argv = ["journalctl", "--all", "--no-pager", "--no-hostname", *period, *(["--follow"] if follow else [])]
    argv += [f"--unit={unit}" for unit in units]
    count = "all" if lines is None else str(lines)
    if pattern is None:
        return [*argv, f"--lines={count}"]
    last = ["cat", ""] if follow or lines is None else ["tail", f"--lines={lines}"]
    return [
        "sh",
        "-c",
        _FILTERED,
        "-",
        pattern,
        *last,
        *argv,
        "--quiet",
        f"--lines={count if follow else 'all'}",
    ]


def _as_journalctl_takes(since: str) -> str:
    """It wants a sign before a time span, and older versions take no T in a date."""
    typed = re.sub(r"(?<=\d)T(?=\d)", " ", since.strip())
    return f"-{typed}" if re.fullmatch(r"(\d+(\.\d+)? ?(?!ago)[a-z]+ ?)+", typed) else typed


def _lines_of(connection: Connection, request: str) -> str:
    """Returns the pattern for a request's lines. They have the header's id, and its record has both."""
    names = {request}
    try:
        file = RecordsFile(str(layout.RECORDS), LONGEST)
        names |= {one.id for one in Agent(connection).call(find_records, file, RecordFilter(id=request))}
    except Failed:
        warn("the records of requests cannot be read, so only the id in an answer's header is found")
    return '(request |request_id=")(' + "|".join(sorted(names)).replace(".", r"\.") + ')(: |")'


def _refuse_what_cannot_be_read(connection: Connection, period: list[str], pattern: str | None) -> None:
    if period and (tried := connection.run(["journalctl", "--lines=0", *period])).returncode:
        hint = "write it as in 10m, 2h, yesterday or '2026-12-30 14:00', in the host's time"
        raise Refused("--since is not a time", hint, tried.stderr.strip())
    if pattern and (tried := connection.run(["grep", "-E", "-e", pattern, "/dev/null"])).returncode == 2:
        hint = "put a backslash before a bracket that stands for itself"
        raise Refused("--grep is not a regular expression", hint, tried.stderr.strip())


def _print(reader: subprocess.Popen[str]) -> int:
    for line in reader.stdout or ():
        say(line.rstrip("\n"))
    return reader.wait()
