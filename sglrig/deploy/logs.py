"""`logs`: the journal of a host's services."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from sglrig.console import note, say
from sglrig.deploy.readiness import MONITORS
from sglrig.errors import Failed, Refused
from sglrig.plan import Plan
from sglrig.plan.values import suggestion
from sglrig.remote.fleet import Fleet

_OTHER_SERVICES = (
    "canary",
    "rollback",
    "guard",
    *MONITORS,
)  # older releases call the rollback's unit the guard


def logs(plan: Plan, service: str | None, lines: int, follow: bool) -> None:
    argv = ["journalctl", "--all", "--no-pager", "--no-hostname", f"--lines={lines}", *["--follow"] * follow]
    wanted = _units(plan, service)
    with (
        Fleet(plan) as fleet,
        ThreadPoolExecutor(len(wanted) if follow else 1) as printers,
        ExitStack() as stack,
    ):
        readers = []
        for machine, units in wanted.items():
            if len(wanted) > 1 and machine and not fleet.reaches(machine):
                note(f"warning: {fleet.unreachable[machine].problems[0].message}")
                continue
            command = fleet[machine].argv([*argv, *(f"--unit={unit}" for unit in units)])
            readers.append(
                subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace")
            )
            stack.callback(readers[-1].terminate)
        if any(list(printers.map(_print, readers))):
            raise Failed(f"journalctl failed on {plan.ssh}")


def _print(reader: subprocess.Popen[str]) -> int:
    for line in reader.stdout or ():
        say(line.rstrip("\n"))
    return reader.wait()


def _units(plan: Plan, wanted: str | None) -> dict[str, list[str]]:
    """Returns the units to show, by machine."""
    names = {one.name: [one.machine] for one in plan.services} | {
        name: list(plan.machines) for name in _OTHER_SERVICES
    }
    found: dict[str, list[str]] = {}
    for name, machines in names.items():
        if wanted in (None, name, name.partition("-")[0]) or {wanted, name} == {"rollback", "guard"}:
            for machine in machines:
                found.setdefault(machine, []).append(f"sglrig-{name}.service")
    if not found:
        raise Refused(f"{plan.file} has no service {wanted!r}", suggestion(str(wanted), names))
    return found
