"""A user's text on its way through YAML, the plan, Ansible and systemd."""

import re

import pytest

from sglrig.agent.layout import MAIN, UNITS
from sglrig.agent.messages import Install, Start, Stop
from sglrig.agent.probe.facts import Facts
from sglrig.deploy.host import apply_on
from sglrig.deploy.prepare.provision import prepare_host
from sglrig.host.remote.connections import reach
from sglrig.host.state import Release
from sglrig.plan import make_plan
from sglrig.plan.units import launch
from tests.support.plans import in_runtime
from tests.support.sandbox import sh, shown
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

VALUES = [
    " two  words ",
    "\"double\" 'single'",
    "100% %n %%",
    "$HOME ${HOME} $$ $(id) `id`",
    "$PATH",
    "back\\slash \\n \\",
    "{{ 6 * 7 }} {% raw %} {# note #}",
    "#jinja2: trim_blocks: False",
    "one\n# two\n\tthree\n",
    ";",
    "",
    "naïve ｜ 思考 \U0001f9e0 \u2028 \x85",
]


def test_each_value_reaches_the_process_unchanged(sandbox, host_file, monkeypatch):
    env = {f"ODD_{index}": value for index, value in enumerate(VALUES)}
    name = " ".join(VALUES)  # it is in the unit's description too
    args = {"served-model-name": name, "lora-paths": VALUES}
    plan = make_plan(host_file("sandbox", workers=[{"role": "both"}], env=env, args=args))
    # The same unit and arguments, for a program that leaves its own /proc entries as they are.
    idle = ["/usr/bin/python3", "-c", "import signal; signal.pause()"]
    plan = in_runtime(plan, "/")
    (worker,) = plan.workers
    monkeypatch.setattr(launch, "command", lambda service, *_: idle + service.argv)

    unit = Release.of(plan).text_of(worker)
    unit = re.sub(r"^ExecStartPost=.*\n", "", unit, flags=re.MULTILINE)  # it has no port to be ready on

    with reach(plan) as connection:
        prepare_host(connection, Facts())
        try:
            apply_on(connection, Install(MAIN, {str(UNITS / worker.unit): unit}))
            apply_on(connection, Start(MAIN, [worker.unit]))
            eventually(lambda: shown(worker.unit, "ActiveState") == "active")
            pid = shown(worker.unit, "MainPID")
            argv, environ = (
                sh(f"cat /proc/{pid}/{file}").split("\0")[:-1] for file in ("cmdline", "environ")
            )
        finally:
            apply_on(connection, Stop(MAIN, {worker.unit: "the test is over"}))
            apply_on(connection, Install(MAIN, delete=[str(UNITS / worker.unit)]))
    assert argv == idle + worker.argv
    assert {name, *VALUES} <= set(argv)
    assert dict(entry.split("=", 1) for entry in environ if entry.startswith("ODD_")) == env
