"""The automatic rollback: restores the last verified release when a change is killed, cut off or loses power.

Its unit waits for the deploy lock. If pending.json is still there when it gets it, the change did not finish.
"""

import time

from sglrig.agent import lock
from sglrig.agent.executor import roll_back
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Commit
from sglrig.agent.probe import deployment
from sglrig.agent.systemd import LocalHost, commit

_SETTLE_SECONDS = 3  # a step of the change may still be writing a file


def main() -> None:
    with lock.held_for_rollback():
        time.sleep(_SETTLE_SECONDS)
        if pending := deployment.pending():
            print("The change did not finish: rolling back", flush=True)
            roll_back(LocalHost(), pending)
        else:
            commit(Commit(MAIN, None))  # only this unit is left to remove
