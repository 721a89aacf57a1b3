"""A unit's ExecStartPost: the unit is active only once this has seen its service answer."""

import os
import time
from pathlib import Path

from sglrig_onhost.host import answers


def main(url: str) -> int:
    # systemd waits for this to end even after the service has died.
    while "MAINPID" in os.environ and Path("/proc", os.environ["MAINPID"]).exists():
        if answers(url):
            return 0
        time.sleep(0.25)
    return 1
