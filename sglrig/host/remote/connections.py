"""The connections to a host's machines."""

from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack

from sglrig.base.errors import Refused
from sglrig.host.remote.connection import Connection, connect
from sglrig.host.remote.lease import leased
from sglrig.host.remote.sandbox import ssh_options
from sglrig.plan.model import LOCAL, MAIN, HostRef


def reach(host: HostRef, boot: bool = False) -> AbstractContextManager[Connection]:
    return connect(host, ssh_options(host.ssh, boot))


class Connections(ExitStack):
    """Connects to a machine when it is first asked for. To change one, `lock` must be set."""

    def __init__(
        self, host: HostRef, boot: Collection[str] = (), lock: bool = False, as_root: bool = True
    ) -> None:
        """`boot` names the machines to start, if they are sandboxes."""
        super().__init__()
        self.host, self._boot, self._lock = host, boot, lock
        self._open: dict[str, Connection] = {}
        self.unreachable: dict[str, Refused] = {}
        if host.ssh == LOCAL and not as_root:  # a stack under `sglrig run` has neither root nor systemd
            self._open[MAIN] = Connection()

    def __getitem__(self, machine: str) -> Connection:
        if not self.reaches(machine):
            raise self.unreachable[machine]
        return self._open[machine]

    def reaches(self, machine: str) -> bool:
        """Connects, and returns whether that worked. A lock that someone else holds still raises."""
        if machine not in self._open and machine not in self.unreachable:
            try:
                there = self.host.but(ssh=machine or self.host.ssh)
                connection = self.enter_context(reach(there, machine in self._boot))
            except Refused as error:
                self.unreachable[machine] = error
                return False
            self._open[machine] = self.enter_context(leased(connection)) if self._lock else connection
        return machine in self._open

    @property
    def reached(self) -> list[str]:
        return list(self._open)

    @property
    def main(self) -> Connection:
        return self[MAIN]
