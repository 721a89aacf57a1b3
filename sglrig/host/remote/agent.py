"""Calls the agent's functions on a host. Each call brings the agent along, so the host needs only Python."""

import base64
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ParamSpec, TypeVar, get_type_hints

from sglrig.agent.probe import machine, resources, worker  # noqa: F401  (they register their endpoints)
from sglrig.agent.probe.facts import Facts
from sglrig.agent.protocol import REMOTE_FUNCTIONS, RemoteCall, decode, encode, read_reply
from sglrig.host.remote.connection import Connection
from sglrig.runtime.archives import agent_archive

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Questions = dict[str, list[Any]]  # the arguments for each field of Facts; `question` checks their types

# The first line of stdin is the archive. It goes into a file with no name, which nothing can leave behind.
_BOOTSTRAP = (
    "import base64, sys, tempfile; archive = tempfile.TemporaryFile(); "
    "archive.write(base64.b64decode(sys.stdin.readline())); archive.flush(); "
    "sys.path.insert(0, f'/proc/self/fd/{archive.fileno()}'); import sglrig.agent.__main__"
)


@cache
def archive_line() -> str:
    """Returns the line with which the stdin of `bootstrapped` must begin."""
    return base64.b64encode(agent_archive().packed()).decode() + "\n"


def bootstrapped(module: str, *arguments: str) -> list[str]:
    """Returns Python's arguments for running one of the agent's modules."""
    return ["-c", _BOOTSTRAP, module, *arguments]


def hosts_python(connection: Connection) -> list[str]:
    return [sys.executable if connection.is_local else connection.python, "-I", "-B"]


@dataclass(frozen=True)
class Agent:
    connection: Connection
    seconds: float = 120
    launcher: Callable[[list[str]], list[str]] | None = None  # turns Python's arguments into a command

    def call(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        assert not named, "arguments cross the wire by position"
        call = RemoteCall(function.__module__, function.__name__, list(args))
        result: Result = decode(get_type_hints(function)["return"], self._send([call])[call.function])
        return result

    def ask(self, questions: Questions) -> Facts:
        """Asks the probe several questions in one round trip."""
        calls = [
            RemoteCall(REMOTE_FUNCTIONS[name].__module__, name, arguments)
            for name, arguments in questions.items()
        ]
        facts: Facts = decode(Facts, self._send(calls))
        return facts

    def _send(self, calls: Sequence[RemoteCall]) -> Any:
        words = bootstrapped("protocol")
        command = self.launcher(words) if self.launcher else [*hosts_python(self.connection), *words]
        what = ", ".join(call.function for call in calls)
        return read_reply(self.connection.output(command, archive_line() + encode(calls), self.seconds, what))


def question(
    function: Callable[Arguments, object], *args: Arguments.args, **named: Arguments.kwargs
) -> Questions:
    """Returns one question for the probe. mypy checks its arguments against the function's."""
    assert not named, "arguments cross the wire by position"
    return {function.__name__: list(args)}
