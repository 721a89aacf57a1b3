"""Calls through the real bundle, on the oldest Python that a host may have."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from sglrig.agent import systemd
from sglrig.agent.messages import Delete
from sglrig.agent.probe import machine, resources
from sglrig.agent.probe.facts import Disk
from sglrig.base.errors import Failed
from sglrig.host.remote.agent import Agent, archive_line, bootstrapped, question
from sglrig.host.remote.connection import Connection


@pytest.fixture(scope="module")
def python():
    found = subprocess.run(
        [find_uv_bin(), "python", "find", "--no-project", "3.10"], capture_output=True, text=True
    )
    pyenvs = sorted((Path.home() / ".pyenv/versions").glob("3.10*/bin/python"))
    return (
        found.stdout.strip() or next(map(str, pyenvs), "") or pytest.skip("this machine has no Python 3.10")
    )


@pytest.fixture
def agent(python):
    """A login script prints a line first."""
    return Agent(
        Connection(),
        launcher=lambda words: ["sh", "-c", 'printf hello; exec "$@"', "-", python, "-I", *words],
    )


def test_answers_come_back_with_their_types(agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        facts = agent.ask(question(machine.ports, [port]) | question(resources.capacity, ["/"], []))
    assert [holder.pid for holder in facts.ports[port]] == [os.getpid()]
    assert isinstance(facts.capacity.disks["/"], Disk)


def test_a_step_arrives_with_its_type_and_its_text(agent, tmp_path):
    (odd := tmp_path / "a 'b' $c\n思").touch()
    agent.call(systemd.delete, Delete("", [str(odd)]))
    assert list(tmp_path.iterdir()) == []


def test_a_failure_names_the_function_and_the_cause(agent, tmp_path):
    with pytest.raises(Failed, match=r"files failed on local\n.*Is a directory"):
        agent.call(machine.files, [str(tmp_path)])


@pytest.mark.parametrize("module", ["lock", "rollback"])
def test_the_lock_and_the_rollback_load(python, module):
    argv = [python, "-I", *bootstrapped(module, "too", "many")]
    assert (
        "TypeError: main() takes"
        in subprocess.run(argv, input=archive_line(), capture_output=True, text=True).stderr
    )
