"""`sglrig diagnose`: the cause of a failed start, from a log file or from stdin."""

import json
import sys
from dataclasses import asdict
from functools import partial

from sglrig.agent.diagnosis.log import BLOCK
from sglrig.base.console import say
from sglrig.base.errors import Refused
from sglrig.plan.model import Service
from sglrig.verify.failed_starts import diagnose

STDIN = "-"


def run(log: str, worker: Service | None, as_json: bool) -> bool:
    """Prints the diagnosis, and returns whether the log is that of a healthy server."""
    if log == STDIN and sys.stdin.isatty():
        raise Refused(
            "there is no log to read", "name a file, or pipe one in: journalctl -u UNIT | sglrig diagnose"
        )
    source = sys.stdin.fileno() if log == STDIN else log
    try:
        with open(source, encoding="utf-8", errors="replace") as file:  # noqa: PTH123
            found = diagnose(iter(partial(file.read, BLOCK), ""), worker)
    except OSError as error:
        raise Refused(f"cannot read {log}: {error.strerror}", "name a log file, or - for stdin") from None
    if as_json:
        say(json.dumps(asdict(found), indent=2))
    elif found.causes:
        say(
            "\n".join(
                f"cause [{one.cause}]: {one.summary}\n  | {one.line}\n  fix: {one.fix}"
                for one in found.causes
            )
        )
    elif found.last_error:
        say(f"The log shows no cause that sglrig knows. Its last error is:\n  | {found.last_error}")
    else:
        say("The log shows no failed start.")
    return found.last_error is None
