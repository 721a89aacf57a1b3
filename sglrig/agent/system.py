"""What the agent's modules share: systemctl, plain HTTP, and reading a file."""

import json
import subprocess
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

from sglrig.agent.router import PROBE, REQUEST_ID

NO_ANSWER = (OSError, HTTPException, ValueError)

Json = dict[str, Any]

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(
    url: str, body: Json | None = None, seconds: float = 3, method: str | None = None, key: str = ""
) -> Any:
    headers = {"Content-Type": "application/json", REQUEST_ID: PROBE}
    headers.update({"Authorization": f"Bearer {key}"} if key else {})
    data = None if body is None else json.dumps(body).encode()
    with _DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=seconds) as answer:
        text = answer.read().decode()
        return json.loads(text) if text and "json" in answer.headers.get_content_type() else text


def answers(url: str) -> bool:
    try:
        _DIRECT.open(url, timeout=3).close()
    except NO_ANSWER:
        return False
    return True


def systemctl(*words: str, check: bool = False) -> str:
    return subprocess.run(["systemctl", *words], stdout=subprocess.PIPE, text=True, check=check).stdout


def shown(unit: str, *names: str) -> dict[str, str]:
    """Returns those properties of a unit."""
    lines = systemctl("show", f"--property={','.join(names)}", "--", unit, check=True).splitlines()
    return dict(line.split("=", 1) for line in lines)


def process_stats(control_group: str) -> dict[str, list[str]]:
    """Returns the fields of /proc/PID/stat, from the state on, for each process of a unit."""
    found = {}
    for pid in read(f"/sys/fs/cgroup{control_group}/cgroup.procs").split():
        found[pid] = read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return {pid: fields for pid, fields in found.items() if fields}


def read(path: str | Path) -> str:
    """Returns a file's text, which is empty if it cannot be read."""
    try:
        return Path(path).read_text("utf-8", "replace")
    except OSError:
        return ""


def journal_command(lines: int, invocation: str, unit: str = "") -> list[str]:
    """Returns the command for the last lines of one start, systemd's own among them, or else of a unit."""
    which = [f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"]
    argv = ["journalctl", "--quiet", "--all", "--output=cat", f"--lines={lines}"]
    return [*argv, *(which if invocation else [f"--unit={unit}"])]
