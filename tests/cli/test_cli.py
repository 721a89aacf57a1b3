"""The command line and the Makefile, as an operator meets them."""

import io
import os
import re
import subprocess

import pytest
import typer.main

from sglrig.base import hints
from sglrig.base.errors import Refused
from sglrig.cli import app
from sglrig.cli.help import TASKS
from sglrig.deploy.commands import remove
from sglrig.host.state import Release
from sglrig.plan import make_plan
from sglrig.runtime.build import progress_in
from tests.support.cli import CHECKOUT, sglrig
from tests.support.mock_server import mock_server

FOR_DEVELOPERS = {"help", "test", "drills", "quick", "lint", "lock", "rehearsals", "goals"}


def test_make_help_lists_each_target_and_each_that_an_operator_uses_is_a_command():
    said = subprocess.check_output(["make", "--no-print-directory", "help"], cwd=CHECKOUT, text=True)
    listed = set(re.findall(r"^make (\S+)", said, re.MULTILINE))
    assert listed == set(re.findall(r"^([a-z-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE))
    assert listed - FOR_DEVELOPERS <= typer.main.get_command(app).commands.keys()


@pytest.mark.parametrize("words", [[], ["verify"], ["keys", "list"]])
def test_no_switch_is_shown_as_taking_a_value(words):
    assert "bool" not in sglrig(*words, "--help").lower()


def test_the_version_is_the_one_that_a_release_records():
    assert sglrig("--version") == f"sglrig {Release.of(make_plan('demo')).sglrig}\n"


def test_a_hint_has_the_form_that_was_called(monkeypatch):
    assert hints.command("logs", "my box.yml", "router") == "sglrig logs 'my box.yml' router"
    monkeypatch.setenv(hints.CALLER, "make")
    assert hints.command("logs", "my box.yml", "router") == "make logs 'host=my box.yml' service=router"


def test_plan_prints_the_units_and_the_clients_address_and_contacts_nothing(host_file):
    file = host_file("kpro5", router={"expose": "10.1.2.3", "tls": False})
    said = sglrig("plan", file, "--units", env=os.environ | {"PATH": ""})
    for name, text in Release.of(make_plan(file)).units[""].items():
        assert f"# /etc/systemd/system/{name}\n{text}" in said
    assert "url       http://10.1.2.3:30000/v1" in sglrig("plan", file)


def test_plan_warns_of_an_outgoing_port_and_of_a_folder_that_reads_as_a_hub_id(host_file, tmp_path):
    (tmp_path / "models/qwen").mkdir(parents=True)
    said = sglrig("plan", host_file("kpro5", model="models/qwen", router={"port": 40000}))
    assert "router.port 40000 is one that Linux hands to outgoing connections" in said
    assert "models/qwen is taken for a hub id" in said
    assert "warning" not in sglrig("plan", "kpro5")


def test_turning_speculation_off_drops_all_of_its_flags(host_file):
    (worker,) = make_plan(host_file("kpro5", args={"speculative-algorithm": False})).workers
    assert [word for word in worker.argv if "speculative" in word] == []


def test_remove_asks_at_a_terminal_before_it_contacts_the_host(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", typed := io.StringIO("\n"))
    monkeypatch.setattr(typed, "isatty", lambda: True)
    monkeypatch.setattr("sglrig.deploy.commands.Connections", None)
    with pytest.raises(Refused, match="sglrig stays on"):
        remove(make_plan("sandbox"))
    assert "request records? [y/N]" in capsys.readouterr().err


def test_a_build_says_how_far_it_is(tmp_path):
    seen = []
    for name in ("a.py", "RECORD", "b.py", "a.pyc"):
        (tmp_path / name).touch()
        seen.append(progress_in(tmp_path))
    assert seen == ["", "Installed 2 files", "Installed 3 files", "Compiled 1 of 2 modules"]


@pytest.mark.parametrize(("fault", "status"), [(None, 0), ("drops tools", 1)])
def test_gpu_test_runs_each_check_and_says_that_it_skipped_the_kernels(fault, status):
    with mock_server(fault) as server:
        said = sglrig("gpu-test", server.url, expect=status)
    assert "SKIP  kernels: a URL gives no way to its cards" in said
    assert ("FAIL" in said) == bool(fault)


def test_the_help_has_each_command_under_a_task_with_its_whole_summary():
    commands, said = typer.main.get_command(app).commands, " ".join(sglrig("--help").split())
    assert sorted(" ".join(TASKS.values()).split()) == sorted(commands)
    assert [name for name, one in commands.items() if f"{name} {one.help}" not in said] == []
    assert "..." not in sglrig("patch", "--help").partition("Commands:")[2]
