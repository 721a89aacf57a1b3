"""Runs one playbook on a host. Of Ansible's output, only the current task and a failed one are shown."""

import json
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from sglrig.console import Progress, step
from sglrig.errors import Failed, tail
from sglrig.paths import ASSETS
from sglrig.plan.guards import SECRETS
from sglrig.processes import signals_ignored
from sglrig.remote.connection import Connection

PROJECT = ASSETS / "deploy"
Event = dict[str, Any]


class TaskFailed(Failed):
    """Ansible ran, and a task of the play failed."""


class _LiteralText(yaml.SafeDumper):
    """Ansible would evaluate {{ }} in any text that is not tagged."""


_LiteralText.add_representer(str, lambda dumper, text: dumper.represent_scalar("!unsafe", text, style='"'))


def play(
    connection: Connection,
    playbook: str,
    title: str,
    variables: Mapping[str, object],
    watch: Callable[[], str] = str,
    cancel: Callable[[], object] = str,
) -> None:
    """Runs a playbook. `watch` gives its progress. On Ctrl-C it still ends, which `cancel` may hasten."""
    import ansible_runner

    connection.require_lease()
    events: list[Event] = []
    done = threading.Event()
    with tempfile.TemporaryDirectory(prefix="sglrig-ansible-") as folder, step(title) as progress:
        values = json.loads(json.dumps(variables, default=str))
        Path(folder, "vars.yml").write_text(yaml.dump(values, Dumper=_LiteralText))
        thread, runner = ansible_runner.run_async(
            private_data_dir=folder,
            project_dir=str(PROJECT),
            playbook=f"playbooks/{playbook}.yml",
            inventory={"all": {"hosts": {"target": _host_variables(connection)}}},
            cmdline=shlex.join(["--extra-vars", f"@{folder}/vars.yml"]),
            envvars=_environment(folder),
            settings={"pexpect_timeout": 0.1},
            suppress_env_files=True,
            quiet=True,
            event_handler=events.append,
            finished_callback=lambda _runner: done.set(),
            cancel_callback=lambda: False,  # without one, it takes over the signal handlers
        )
        try:
            while not done.wait(1) and thread.is_alive():
                _show(progress, events, watch)
        finally:
            with signals_ignored():
                while not done.is_set() and thread.is_alive():
                    cancel()
                    done.wait(1)
                thread.join()
        if runner.rc != 0:
            connection.require_lease()
            raise _failure(events, connection.target)


def _host_variables(connection: Connection) -> dict[str, object]:
    return {
        "ansible_connection": "local" if connection.is_local else "ssh",
        "ansible_host": connection.target,
        "ansible_ssh_args": shlex.join(connection.options),
        "ansible_become": connection.sudo,
    }


def _environment(folder: str) -> dict[str, str]:
    return {
        "ANSIBLE_CONFIG": str(PROJECT / "ansible.cfg"),
        "ANSIBLE_HOME": folder,
        "ANSIBLE_HOST_KEY_CHECKING": "True",  # ansible-runner turns it off otherwise
        **dict.fromkeys(SECRETS, ""),  # it writes its environment into its artifacts
        "LC_ALL": "C.UTF-8",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }


def _show(progress: Progress, events: list[Event], watch: Callable[[], str]) -> None:
    tasks = [
        event["event_data"]["task"] for event in events if event.get("event") == "playbook_on_task_start"
    ]
    progress.detail = watch() or "".join(tasks[-1:])


def _failure(events: list[Event], target: str) -> TaskFailed:
    for event in events:
        if event.get("event") in ("runner_item_on_failed", "runner_on_failed", "runner_on_unreachable"):
            task, result = event["event_data"]["task"], event["event_data"]["res"]
            said = "\n".join(str(result[key]).strip() for key in ("msg", "stderr") if result.get(key))
            return TaskFailed(f"this task failed on {target}: {task}", evidence=tail(said, 12))
    return TaskFailed("Ansible failed", tail("\n".join(event.get("stdout", "") for event in events)))
