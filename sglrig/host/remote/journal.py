"""The end of a unit's journal."""

from sglrig.agent.system import journal_command
from sglrig.base.errors import tail
from sglrig.host.remote.connection import Connection


def journal_tail(connection: Connection, unit: str, invocation: str = "", lines: int = 25) -> str:
    """Returns a unit's last lines. With an invocation, they are that run's, and not a later restart's."""
    return tail(connection.run(journal_command(lines, invocation, unit)).stdout, lines)
