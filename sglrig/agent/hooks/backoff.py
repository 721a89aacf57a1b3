"""Spaces out the starts of a service that keeps crashing. systemd does this itself only from version 254."""

import json
import os
import time
from pathlib import Path

from sglrig.agent.stored import write_file

REMEMBERED_SECONDS = 900
LONGEST_PAUSE = 120


def pause(crashes: int) -> int:
    """Returns the seconds to wait. The first crash costs nothing."""
    return min(LONGEST_PAUSE, int(2**crashes)) if crashes > 1 else 0


def main(when: str, version: str) -> int:
    """Notes a crash, or waits before a start. `version` names the command, so a fixed one starts at once."""
    path, now = Path(os.environ["STATE_DIRECTORY"], "crashes.json"), time.time()
    crashes = json.loads(path.read_text()).get(version, []) if path.exists() else []
    recent = [moment for moment in crashes if 0 <= now - moment < REMEMBERED_SECONDS]
    if when == "stopped":
        write_file(
            path, json.dumps({} if os.environ["SERVICE_RESULT"] == "success" else {version: [*recent, now]})
        )
    elif seconds := pause(len(recent)):
        print(f"{len(recent)} crashes in {REMEMBERED_SECONDS // 60} minutes: waiting {seconds} s", flush=True)
        time.sleep(seconds)
    return 0
