"""The real host: what each step does on the machine that this runs on."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sglrig.agent import layout, registration, secrets, unit_files
from sglrig.agent.canary.freezes import SAMPLE_SECONDS, FreezeDetector
from sglrig.agent.canary.report import CanaryReport, last_report
from sglrig.agent.jobs.download import COMPLETE
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import (
    ArmRollback,
    Commit,
    Delete,
    Deregister,
    Install,
    Register,
    Start,
    Step,
    Stop,
)
from sglrig.agent.probe.deployment import observe
from sglrig.agent.probe.facts import Facts
from sglrig.agent.probe.machine import units
from sglrig.agent.protocol import remote
from sglrig.agent.stored import write_file
from sglrig.agent.system import systemctl
from sglrig.agent.unit_facts import facts_of

_ROLLBACK_UNIT = f"""\
[Unit]
Description=sglrig: rolls back if a change does not finish
RequiresMountsFor={layout.ROOT}
[Service]
ExecStart=/usr/bin/env python3 -I {layout.ROLLBACK_ARCHIVE} rollback
Restart=on-failure
RestartSec=10
"""


@remote
def arm_rollback(step: ArmRollback) -> None:
    """Starts a unit that waits for the deploy lock, at boot too. It runs a copy of this archive."""
    document = {"format": 1, "mark": layout.MARK, **asdict(step.fallback)}
    unit = str(layout.UNITS / layout.ROLLBACK_UNIT)
    layout.ROOT.mkdir(mode=0o755, exist_ok=True)
    write_file(layout.ROLLBACK_ARCHIVE, Path(sys.path[0]).read_bytes())
    install(Install(MAIN, {unit: _ROLLBACK_UNIT}, link={str(layout.AT_BOOT / layout.ROLLBACK_UNIT): unit}))
    systemctl("restart", layout.ROLLBACK_UNIT, check=True)
    write_file(layout.PENDING, json.dumps(document), 0o600)


@remote
def stop(step: Stop) -> None:
    """Stops the units in one transaction, so that they all drain at once."""
    # systemctl fails for a job that has ended meanwhile, so a second look decides.
    before = units(list(step.units))
    with subprocess.Popen(["systemctl", "stop", "--", *step.units], stdout=subprocess.DEVNULL) as stopping:
        _kill_the_frozen(
            stopping, {name: before[name].text for name in before if name in (*step.units, *step.following)}
        )
    after = units(list(step.units))
    # The canary's timer and the router's socket start theirs again.
    left = [one for one in step.units if after[one].alive and after[one].invocation == before[one].invocation]
    if left:
        raise OSError(f"systemd did not stop {', '.join(left)}")


def _kill_the_frozen(stopping: "subprocess.Popen[bytes]", texts: dict[str, str]) -> None:
    """Waits for the stop. A frozen worker would never finish draining, and nor would the router."""
    workers = {name: worker for name, text in texts.items() if (worker := facts_of(text).worker)}
    watched = {worker.name: (worker.url, unit) for unit, worker in workers.items()}
    detector = FreezeDetector(watched, (last_report() or CanaryReport()).history)
    while True:
        with suppress(subprocess.TimeoutExpired):
            stopping.wait(SAMPLE_SECONDS)
            return
        detector.sample()
        for name in detector.frozen():
            systemctl("kill", "--signal=KILL", "--", watched[name][1])


def install(step: Install) -> None:
    secrets.store_variables(step)
    for path in step.delete:
        Path(path).unlink(missing_ok=True)
    for path, text in step.write.items():
        write_file(Path(path), unit_files.split(text)[0])
    for path, to in step.link.items():
        Path(path).parent.mkdir(mode=0o755, exist_ok=True)
        Path(path).unlink(missing_ok=True)
        Path(path).symlink_to(to)
    systemctl("daemon-reload", check=True)


@remote
def start(step: Start) -> None:
    """Returns at once: a worker's unit is active only when it is ready, which can take an hour."""
    systemctl("daemon-reload", check=True)  # an install may have been cut short before its own
    if layout.ROUTER_UNIT in step.units:
        secrets.hand_to_the_router()
    systemctl("start", "--no-block", "--", *step.units, check=True)


@remote
def commit(step: Commit) -> None:
    secrets.hand_to_the_router()  # after a power cut, the router may have started by itself
    if step.state is not None:
        write_file(layout.STATE, step.state, 0o600)
    layout.PENDING.unlink(missing_ok=True)
    own = [
        layout.AT_BOOT / layout.ROLLBACK_UNIT,
        layout.UNITS / layout.ROLLBACK_UNIT,
        layout.ROLLBACK_ARCHIVE,
    ]
    install(Install(MAIN, delete=list(map(str, own))))
    if not (layout.UNITS / layout.TARGET).exists():
        systemctl("reset-failed", "sglrig*")  # one that was stopped while it started would stay listed
    systemctl("stop", "--no-block", f"{layout.ROLLBACK_UNIT}*")  # last, since this may be that unit


@remote
def delete(step: Delete) -> None:
    for path in map(Path, step.paths):
        if path.is_dir() and not path.is_symlink():
            # The marks go first: half a runtime, or half a model, must never pass for a whole one.
            for mark in (
                *path.glob(layout.COMPLETE),
                *path.glob(f"*/{layout.COMPLETE}"),
                *path.glob(f"{COMPLETE}-*"),
            ):
                mark.unlink()
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    with suppress(OSError):  # something else is in it
        layout.ROOT.rmdir()


ACTIONS: dict[type[Step], Callable[[Any], None]] = {
    ArmRollback: arm_rollback,
    Deregister: registration.deregister,
    Stop: stop,
    Install: install,
    Start: start,
    Register: registration.register,
    Commit: commit,
    Delete: delete,
}


class LocalHost:
    def observe(self, others: list[str]) -> dict[str, Facts]:
        return {MAIN: observe(others)}

    def apply(self, step: Step) -> None:
        print(step, flush=True)
        ACTIONS[type(step)](step)
