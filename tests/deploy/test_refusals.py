"""What a deploy, and so `deploy --check`, refuses or asks before it touches a service."""

import os
import pty
import sys

import pytest

from sglrig.agent.layout import MAIN
from sglrig.agent.probe.facts import Facts, Unit
from sglrig.base.errors import Failed, Refused
from sglrig.deploy.commands import confirm_the_key
from sglrig.deploy.prepare.flags import check_flag_names
from sglrig.deploy.prepare.rehearsal import to_judge
from sglrig.plan import make_plan, plan_if_it_can
from sglrig.plan.files import read_ref
from tests.support.cli import sglrig
from tests.support.plans import PAIR, pair


@pytest.mark.parametrize("host", ["kpro5", "blackwell", "demo"])
def test_without_a_runtime_a_misspelt_flag_is_still_refused(host_file, host):
    plan = make_plan(host_file(host, args={"log-requests-lev": 1, "max-runing-requests": 8}))
    check_flag_names(plan, plan.router)
    with pytest.raises(Failed, match=r"-0: unrecognized arguments: --max-runing-requests\n  help"):
        check_flag_names(plan, plan.workers[0])


@pytest.mark.parametrize(
    ("args", "judged"),
    [({}, []), ({"log-level": "debug"}, ["decode-0"]), ({"page-size": 64}, ["decode-0", "prefill-0"])],
)
def test_a_worker_with_a_new_kv_format_is_rehearsed_with_its_peers(release, args, judged):
    facts = Facts(units={name: Unit(text=text) for name, text in release(PAIR).units[""].items()})
    assert to_judge(release(pair("0-1", "2-3", args=args)), {MAIN: facts}) == judged


@pytest.mark.parametrize(
    ("typed", "goes_on"), [(b"y\n", True), (b" Yes\n", True), (b"\n", False), (b"\x04", False)]
)
def test_at_a_terminal_only_a_yes_replaces_the_key(monkeypatch, typed, goes_on):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    with os.fdopen(keyboard), os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        if goes_on:
            confirm_the_key(make_plan("kpro5"))
        else:
            with pytest.raises(Refused, match="unset SGLRIG_API_KEY"):
                confirm_the_key(make_plan("kpro5"))


@pytest.mark.parametrize("typed", ["", "n\n", "y\n"])
def test_without_a_terminal_nothing_is_removed_or_even_reached(typed):
    said = sglrig("remove", "sandbox", "--ssh", "sandbox:never-booted", input=typed, expect=2)
    assert "to go on, add --yes" in said


@pytest.mark.parametrize(
    "text", ["ssh: box\nworkers: []", "ssh: 'box'  # mine\nworkers: [{", "\ufeffssh: box\r\nargs:\r\n\ta: b"]
)
def test_a_host_is_found_although_its_file_does_not_plan(tmp_path, text):
    (file := tmp_path / "host.yml").write_text(text)
    host = read_ref(str(file), None)
    assert (host.ssh, plan_if_it_can(host)) == ("box", None)


def test_a_file_that_names_two_targets_is_not_guessed_at(tmp_path):
    (file := tmp_path / "host.yml").write_text("ssh: one\nssh: other\n")
    with pytest.raises(Refused, match="duplicate key ssh"):
        read_ref(str(file), None)
    assert read_ref(str(file), "third").ssh == "third"
