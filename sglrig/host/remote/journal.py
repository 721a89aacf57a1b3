"""The end of a unit's journal."""

from sglrig.base.errors import tail
from sglrig.host.remote.connection import Connection


def journal_tail(connection: Connection, unit: str, invocation: str = "", lines: int = 25) -> str:
    """Returns a unit's last lines. With an invocation, they are that run's, and not a later restart's."""
    which = [f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"]
    argv = ["journalctl", "--quiet", "--all", "--output=cat", f"--lines={lines}"]
    return tail(connection.run([*argv, *(which if invocation else [f"--unit={unit}"])]).stdout, lines)
