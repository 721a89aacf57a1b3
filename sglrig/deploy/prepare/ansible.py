"""Runs one playbook on a host. Of Ansible's output, only the current task and a failed one are shown."""

import json
import os
import re
import shlex
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

from sglrig.base.console import Progress, step, warn
from sglrig.base.errors import Failed, tail
from sglrig.base.paths import ASSETS
from sglrig.base.processes import signals_ignored
from sglrig.host.remote.connection import Connection

PROJECT = ASSETS / "deploy"
_INHERITED = re.compile(r"HOME|USER|LOGNAME|PATH|TMPDIR|SSH_AUTH_SOCK|KRB5CCNAME|(?i:(https?|no)_proxy)")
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
    connection.require_lease()
    events: list[Event] = []
    done = threading.Event()
    with tempfile.TemporaryDirectory(prefix="sglrig-ansible-") as folder, step(title) as progress:
        values = json.loads(json.dumps(variables, default=str))
        Path(folder, "vars.yml").write_text(yaml.dump(values, Dumper=_LiteralText))
        runner = _runner(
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
        thread = threading.Thread(target=runner.run)
        thread.start()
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
    for event in events:
        if event.get("event") == "runner_on_failed":  # one that the play goes on after
            warn(
                f"this task failed on {connection.target}: {event['event_data']['task']}",
                tail(_said(event), 3),
            )


def _runner(**options: Any) -> Any:
    """Returns a runner that has only those of the operator's variables that a connection needs.

    ansible-runner copies them all. ANSIBLE_RUN_TAGS, for one, would have a play do nothing and report ok.
    """
    from ansible_runner.interface import init_runner

    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    with patch.dict(os.environ, inherited, clear=True):
        return init_runner(**options)


def _host_variables(connection: Connection) -> dict[str, object]:
    return {
        "ansible_connection": "local" if connection.is_local else "ssh",
        "ansible_host": connection.target,
        "ansible_ssh_args": shlex.join(connection.options),
        "ansible_become": connection.sudo,
        "ansible_python_interpreter": connection.python,
    }


def _environment(folder: str) -> dict[str, str]:
    return {
        "ANSIBLE_CONFIG": str(PROJECT / "ansible.cfg"),
        "ANSIBLE_HOME": folder,
        "ANSIBLE_HOST_KEY_CHECKING": "True",  # ansible-runner turns it off otherwise
        "LC_ALL": "C.UTF-8",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }


def _show(progress: Progress, events: list[Event], watch: Callable[[], str]) -> None:
    tasks = [
        event["event_data"]["task"] for event in events if event.get("event") == "playbook_on_task_start"
    ]
    progress.detail = watch() or "".join(tasks[-1:])


def _said(event: Event) -> str:
    result = event["event_data"]["res"]
    return "\n".join(str(result[key]).strip() for key in ("msg", "stderr") if result.get(key))


def _failure(events: list[Event], target: str) -> TaskFailed:
    for event in events:
        failed = event.get("event") in ("runner_item_on_failed", "runner_on_failed", "runner_on_unreachable")
        if failed and not event["event_data"].get("ignore_errors"):
            task = event["event_data"]["task"]
            return TaskFailed(f"this task failed on {target}: {task}", evidence=tail(_said(event), 12))
    return TaskFailed("Ansible failed", tail("\n".join(event.get("stdout", "") for event in events)))
