"""The connections to a plan's machines, be they real ones or sandboxes."""

from contextlib import AbstractContextManager, ExitStack

from sglrig.host.connection import Connection, Destination, connect
from sglrig.host.lease import leased
from sglrig.plan import Plan
from sglrig.plan.model import LOCAL, MAIN
from sglrig.sandbox.machine import sandbox_at


def reach(plan: Destination, boot: bool = False) -> AbstractContextManager[Connection]:
    sandbox = sandbox_at(plan.ssh)
    if sandbox is None:
        return connect(plan)
    if boot:
        sandbox.up()
    return connect(plan, sandbox.ssh_options())


class Fleet(ExitStack):
    """Connects to a machine when it is first asked for. To change one, `lock` must be set."""

    def __init__(self, plan: Plan, boot: bool = False, lock: bool = False, as_root: bool = True) -> None:
        super().__init__()
        self.plan, self._boot, self._lock = plan, boot, lock
        self._open: dict[str, Connection] = {}
        if plan.ssh == LOCAL and not as_root:  # a stack under `sglrig run` has neither root nor systemd
            self._open[MAIN] = Connection()

    def __getitem__(self, machine: str) -> Connection:
        if machine not in self._open:
            connection = self.enter_context(reach(self.plan.on(machine), self._boot))
            self._open[machine] = self.enter_context(leased(connection)) if self._lock else connection
        return self._open[machine]

    @property
    def main(self) -> Connection:
        return self[MAIN]
