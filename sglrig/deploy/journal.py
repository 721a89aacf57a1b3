"""The end of a unit's journal."""

from sglrig.errors import tail
from sglrig.host.connection import Connection


def journal_tail(connection: Connection, unit: str, invocation: str = "", lines: int = 25) -> str:
    """With an invocation: that run's lines alone, and not those of the restart that followed it."""
    which = [f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"]
    argv = ["journalctl", "--quiet", "--all", "--output=cat", f"--lines={lines}"]
    return tail(connection.run([*argv, *(which if invocation else [f"--unit={unit}"])]).stdout, lines)
