"""Puts the last verified release back when a deploy is killed, is cut off, or loses power.

A deploy arms it before the switch and disarms it after the gate. It waits for the deploy's lock.
"""

import fcntl
import json
import shlex
import sys
import time
from pathlib import Path

from sglrig_onhost.host import LOCK, Json, replace, systemctl

UNIT = "sglrig-guard.service"
UNITS = Path("/etc/systemd/system")
PENDING = Path("/opt/sglrig/pending.json")
FORMAT = 1
_AT_BOOT = UNITS / "multi-user.target.wants"
_TARGET = "sglrig.target"
_SETTLE_SECONDS = 3  # a task of the deploy may still be writing a file


def main(action: str) -> int:
    {"arm": arm, "watch": watch, "disarm": disarm}[action]()
    return 0


def arm() -> None:
    """The way back comes on stdin. One that is there already is older, and so the verified one."""
    if not PENDING.exists():
        replace(PENDING, json.dumps({"format": FORMAT} | json.load(sys.stdin)))
    command = shlex.join([sys.executable, sys.argv[0], "guard", "watch"])
    replace(
        UNITS / UNIT,
        "[Unit]\nDescription=sglrig: goes back if a deploy does not finish\n"
        f"[Service]\nExecStart={command}\nRestart=on-failure\nRestartSec=10\n",
    )
    _link(_AT_BOOT / UNIT, str(UNITS / UNIT))
    systemctl("daemon-reload")
    systemctl("start", UNIT)


def disarm() -> None:
    PENDING.unlink(missing_ok=True)
    if (UNITS / UNIT).exists():
        systemctl("stop", UNIT)
        _forget()


def watch() -> None:
    with LOCK.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.truncate(0)
        print("guard", file=lock, flush=True)  # the next deploy waits for this holder
        if PENDING.exists():
            print("The deploy did not finish: going back", flush=True)
            time.sleep(_SETTLE_SECONDS)
            _go_back(json.loads(PENDING.read_text("utf-8")))
            PENDING.unlink()
        _forget()


def _go_back(way: Json) -> None:
    units: dict[str, str] = way["units"]
    installed = {
        path.name: path.read_text("utf-8")
        for path in UNITS.glob("sglrig*")
        if path.is_file() and path.read_bytes().startswith(way["mark"].encode())
    }
    serves = bool(units and way["start"])
    stale = [
        name
        for name, text in installed.items()
        if not serves or (name != _TARGET and units.get(name) != text)
    ]
    if stale:
        systemctl("stop", *stale)
    for name in installed.keys() - units.keys():
        (_AT_BOOT / name).unlink(missing_ok=True)
        (UNITS / name).unlink()
    for name, text in units.items():
        replace(UNITS / name, text)
    if units:
        _link(_AT_BOOT / _TARGET, str(UNITS / _TARGET))
    for was in way["give"].values():
        for path, to in was["links"].items():
            _link(Path(path), to)
    systemctl("daemon-reload")
    if starting := [_TARGET] * serves + [name for name, was in way["give"].items() if was["active"]]:
        systemctl("start", "--no-block", *starting)


def _link(path: Path, to: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(to)


def _forget() -> None:
    (_AT_BOOT / UNIT).unlink(missing_ok=True)
    (UNITS / UNIT).unlink(missing_ok=True)
    systemctl("daemon-reload")
