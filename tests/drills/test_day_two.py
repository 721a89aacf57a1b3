"""The weeks after the first deploy, with an sglrig that was installed from its wheel."""

import json
import re
import subprocess
import time
from functools import partial

import httpx2
import pytest

from sglrig.agent import layout
from tests.support import cli
from tests.support.drills import canary, restarted_since, runs
from tests.support.lab import new_host
from tests.support.load import load, tunnel
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

TWO = [{"role": "both"}, {"role": "both"}]
OTHER = [
    {"role": role, "profile": "demo", "args": {"served-model-name": "other"}}
    for role in ("prefill", "decode")
]


@pytest.fixture(scope="module")
def host(network, installs):
    keys = {"workers": TWO, "router": {"args": {"policy": "round_robin"}}, "monitoring": {"prometheus": True}}
    with new_host("day-two", network["a"], **keys) as host:
        cli.sglrig("deploy", host.file, program=installs("wheel"))
        yield host


@pytest.fixture
def sglrig(host, installs):
    def run(command, *words, expect=0):
        return cli.sglrig(
            command, host.file, *words, program=installs("wheel"), expect=expect, cwd=host.file.parent
        )

    return run


def ask(host, model, **headers):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
    with tunnel(host.plan) as address:
        return httpx2.post(
            f"{address.from_here}/v1/chat/completions", json=body, headers=headers, trust_env=False
        )


def prometheus(host, path):
    url = f"http://127.0.0.1:{host.plan.monitoring.prometheus_port}/api/v1/{path}"
    fetch = f"import urllib.request; print(urllib.request.urlopen('{url}').read().decode())"
    return json.loads(host.sh("python3 - 2>/dev/null || echo '{}'", fetch)).get("data", {})


def running(host):
    return host.sh(
        "systemctl list-units --plain --no-legend --state=active,activating 'sglrig*' | cut -d' ' -f1"
    ).split()


def test_a_restart_of_everything_loses_no_request(host, sglrig):
    before = runs(host)
    with tunnel(host.plan) as address, load(address) as tally:
        sglrig("restart", "worker-1")
        assert restarted_since(host, before) == ["worker-1"]
        before = runs(host)
        sglrig("restart")
    assert (tally.lost, tally.whole > 0) == ([], True)
    assert restarted_since(host, before) == ["worker-0", "worker-1", "router"]
    assert "did you mean" in sglrig("restart", "worker0", expect=2).lower()


def test_a_stop_drains_holds_across_a_reboot_and_fires_no_alert(host, sglrig):
    with tunnel(host.plan) as address, load(address, clients=4, length=10_000, requests=4) as tally:
        sglrig("stop")
    assert (tally.lost, tally.whole) == ([], 4)
    monitors = ["sglrig-exporter.service", "sglrig-prometheus.service"]
    eventually(lambda: running(host) == monitors)
    host.sandbox.halt()
    host.sandbox.up()
    # Once the workers are seen to be down, an alert would at least be pending within one evaluation.
    eventually(lambda: len(prometheus(host, "query?query=up==0").get("result", [])) == 4, seconds=90)
    time.sleep(35)
    assert (prometheus(host, "alerts"), running(host)) == ({"alerts": []}, monitors)
    said = sglrig("status", expect=1)
    assert "was stopped on purpose" in said
    assert f"sglrig start {host.file.name}" in said
    assert "start it first" in sglrig("restart", expect=2)


def test_a_start_ends_with_the_smoke_test_and_holds_across_a_reboot(host, sglrig, installs):
    assert "PASS  tool call" in sglrig("start")
    version = cli.sglrig("--version", program=installs("wheel")).split()[1]
    assert f"deployed by {version}" in sglrig("status")
    host.sandbox.halt()
    host.sandbox.up()
    eventually(lambda: canary(host).get("checks", {}).get("tool_call", "") is None, seconds=120)


def test_a_second_model_joins_behind_the_same_port_and_the_first_serves_on(host, sglrig):
    before = runs(host)
    with tunnel(host.plan) as address, load(address) as tally:
        host.edit(workers=[*TWO, *OTHER])
        said = sglrig("deploy")
        listed = httpx2.get(f"{address.from_here}/v1/models", trust_env=False).json()["data"]
    assert (tally.lost, said.count("PASS  tool call")) == ([], 2)
    assert [name for name, run in before.items() if runs(host)[name] != run] == ["router"]
    assert sorted(one["id"] for one in listed) == ["demo", "other"]
    assert [ask(host, name).status_code for name in ("demo", "other", "third")] == [200, 200, 404]
    checks = {name: one["checks"] for name, one in canary(host)["models"].items()}
    assert checks == {
        name: {"answer": None, "thinking": None, "tool_call": None} for name in ("demo", "other")
    }
    assert "for other" in sglrig("status")
    with tunnel(host.plan) as address, load(address) as tally:
        sglrig("restart", "router")
        assert "This is an outage" in sglrig("restart", "other")
    assert tally.lost == []


def test_a_model_that_fails_its_own_smoke_test_fails_the_deploy(host, sglrig):
    thoughtless = {"args": {"served-model-name": "third"}, "env": {"SGLANG_DEFAULT_THINKING": 0}}
    host.edit(workers=[*TWO, *OTHER, {"role": "both", "profile": "demo"} | thoughtless])
    said = sglrig("deploy", expect=1)
    host.edit(workers=[*TWO, *OTHER])
    assert re.search(r"FAIL .*think.*is back \(verified\)", said, re.DOTALL)


def test_one_id_leads_through_the_proxy_the_router_and_the_models_own_workers(host, sglrig):
    def services(*words):
        return sorted(re.findall(r"^.{15} ([\w-]+)\[", sglrig("logs", *words), re.MULTILINE))

    named = ask(host, "other").headers["x-request-id"]
    ask(host, "demo", **{"x-request-id": "Mine.1"})
    wanted = ["decode-0", "decode-0", "prefill-0", "prefill-0", "router", "router", "router"]
    eventually(lambda: services("--request", named) == wanted, seconds=10)
    assert {name.partition("-")[0] for name in services("--grep", r"mine\.1", "--since", "5m")} == {
        "router",
        "worker",
    }
    assert len(services("--grep", "mine", "-n", "1")) == 1
    assert services("--grep", "$(reboot)'") == services("--since", "tomorrow") == []
    assert "--since is not a time" in sglrig("logs", "--since", "soon", expect=2)
    assert "not a regular expression" in sglrig("logs", "--grep", "(", expect=2)


def test_an_idle_host_logs_nothing(host, sglrig):
    since = canary(host)["time"] + 1
    time.sleep(2)
    started = host.sh("date +%s").strip()
    eventually(lambda: canary(host)["time"] > since + 25)
    said = sglrig("logs", f"--since=@{started}").splitlines()
    assert [line for line in said if not line.startswith("--") and " systemd[" not in line] == []


def test_prune_deletes_what_sglrig_left_and_the_previous_release_still_starts(host, sglrig, installs):
    hub, old = layout.HUB_CACHE, "0.5.22-cpu-0123456789ab"
    left = [
        f"{layout.RUNTIMES}/{old}",
        f"{layout.HOME}/.cache/sglang/runtimes/{old}",
        f"{hub}/models--old--model",
    ]
    owners = f"{hub}/models--owners--model"
    host.sh(
        f"for one in {' '.join(left)} {owners}; do mkdir -p $one; head -c 2000000 /dev/zero >$one/file; done"
    )
    host.sh(f"touch {left[2]}/.sglrig-created")
    exists = partial(host.sh, f"ls -d {' '.join(left)} {owners} 2>/dev/null; true")
    said = sglrig("prune")
    assert re.search(
        rf"current release, previous release +{layout.RUNTIMES}/{host.plan.workers[0].runtime}", said
    )
    assert (
        f"To delete 3 of these, 6.0 MB in all: sglrig prune {host.file.name} --yes" in said,
        len(exists().split()),
    ) == (True, 4)
    listed = json.loads(subprocess.check_output([installs("wheel"), "prune", host.file, "--yes", "--json"]))
    assert ([one["path"] for one in listed if one["deleted"]], exists().split()) == (left, [owners])
    assert "Rolled back" in sglrig("rollback")
