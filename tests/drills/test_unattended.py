"""A host with nobody at the keyboard: two real SGLang workers, and the defaults for recovery."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from sglrig.agent import layout
from sglrig.verify.endpoint import Address
from tests.support.cli import SGLRIG, sglrig
from tests.support.drills import canary, prometheus, restarted_since, runs, status
from tests.support.lab import new_host
from tests.support.load import load
from tests.support.owner import TOKEN, owner_listening
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

ROUTER = {"port": 29090, "keep_text": "24h", "args": {"policy": "round_robin"}}
URL = f"http://127.0.0.1:{ROUTER['port']}"


@pytest.fixture(scope="module")
def owner():
    with owner_listening() as server:
        yield server


@pytest.fixture(scope="module")
def host(owner):
    keys = {"workers": [{"role": "both"}] * 2, "router": ROUTER, "base_port": 29000, "stand_in": False}
    told = {"notify": [owner.notify], "heartbeat": owner.heartbeat, "monitoring": {"prometheus": True}}
    with new_host("unattended", **keys, **told) as host:
        owner.status = 500
        assert "the test of notify[0] (json) failed" in sglrig("deploy", host.file, "--no-resolve", expect=1)
        owner.status = 200
        said = sglrig("deploy", host.file, "--no-resolve")
        assert (owner.titles, bool(owner.beats), TOKEN in said) == (["a test message"], True, False)
        yield host


@pytest.fixture(autouse=True)
def _no_earlier_messages(host, owner):
    owner.messages.clear()


def ask(key="none", **body):
    body = {"model": "demo", "messages": [{"role": "user", "content": "The plans for Monday"}]} | body
    headers = {"Authorization": f"Bearer {key}"}
    return httpx2.post(f"{URL}/v1/chat/completions", json=body, headers=headers, trust_env=False, timeout=200)


def signal_the_scheduler(host, worker, name):
    group = f"/sys/fs/cgroup{host.shown(worker, 'ControlGroup')}/cgroup.procs"
    host.sh(f"kill -{name} $(pgrep -f '^sglang::scheduler' | grep -Fxf {group})")


def story(owner):
    """Waits until the owner has heard that it is over, and returns the first message."""
    eventually(lambda: owner.titles and owner.titles[-1].startswith("over: "), seconds=400)
    assert owner.titles == [owner.titles[0], f"over: {owner.titles[0]}"]
    return f"{owner.titles[0]}\n{owner.messages[0]['message']}"


def test_an_empty_answer_from_an_hour_ago_is_explained_by_one_command(host):
    key = subprocess.check_output([SGLRIG, "keys", "add", host.file, "laptop"], text=True).strip()
    answer = ask(key, max_tokens=8).json()
    eventually(lambda: json.loads(sglrig("requests", host.file, "--key=laptop", "--odd", "--json")))
    earlier = (
        "UPDATE requests SET number = number - 3600000000; UPDATE texts SET number = number - 3600000000"
    )
    host.sh("python3", f"import sqlite3; sqlite3.connect('{layout.RECORDS}').executescript('{earlier}')")
    assert "No request matches" in sglrig("requests", host.file, "--since", "50m")
    said = sglrig("requests", host.file, "--since", "2h", "--key", "laptop", "--odd")
    assert "it reached the client's limit of 8 tokens after 8 tokens of thought" in said
    assert "The plans for Monday<｜Assistant｜><think>" in sglrig("prompt", host.file, answer["id"])
    assert "odd: empty, cut" in sglrig("logs", host.file, "--request", answer["id"])


def test_no_other_user_reads_the_records_or_the_owners_urls(host, tmp_path):
    assert "Permission denied" in host.sh(f"runuser -u sglrig -- cat {layout.RECORDS} 2>&1; true")
    look = "grep -rhsaF -f - /etc /opt/sglrig/secrets /opt/sglrig/*.json /run /proc/[0-9]*/cmdline -D skip"
    assert TOKEN not in host.sh(
        f"runuser -u nobody -- sh -c '{look}; systemctl show sglrig-\\*'; journalctl", TOKEN
    )
    sglrig("report", host.file, tmp_path / "report.tar.gz")
    assert TOKEN.encode() not in subprocess.check_output(["tar", "xOf", tmp_path / "report.tar.gz"])


def test_a_key_is_rotated_limited_and_revoked(host):
    def new_key(*words):
        return subprocess.check_output(
            [SGLRIG, "keys", words[0], host.file, "ci", *words[1:]], text=True
        ).strip()

    first, second = new_key("add", "--expires", "30d"), new_key("rotate")
    assert "has a limit of 2, and never expires" in sglrig(
        "keys", "set", host.file, "ci", "--limit=2", "--expires=never"
    )
    assert [ask(key).status_code for key in (first, second)] == [200, 200]
    sglrig("keys", "revoke", host.file, "ci")
    assert "The key ci was revoked on" in ask(first).text
    listed = json.loads(sglrig("keys", "list", host.file, "--json"))["keys"]
    assert [(one["requests"], one["errors"], one["revoked"]) for one in listed if one["name"] == "ci"] == [
        (2, 1, True)
    ]


def test_a_frozen_worker_is_replaced_and_reported_and_no_request_fails(host, owner):
    before = runs(host)
    signal_the_scheduler(host, "worker-1", "STOP")
    with load(Address(URL)) as tally:
        eventually(lambda: restarted_since(host, before), seconds=120)
        time.sleep(10)
    said = story(owner)
    assert re.match(r"worker-1 is frozen\n.*made no step for \d+ s.\nsglrig has killed worker-1", said)
    assert (tally.lost, tally.whole > 0, restarted_since(host, before)) == ([], True, ["worker-1"])


def test_a_crashed_worker_is_reported_and_no_new_request_fails(host, owner):
    before = runs(host)
    signal_the_scheduler(host, "worker-0", "KILL")
    with load(Address(URL), pause=0.1) as tally:
        eventually(lambda: restarted_since(host, before), seconds=60)
        time.sleep(10)
    assert (tally.lost, tally.whole > 0) == ([], True)
    assert "it crashed" in story(owner)


@pytest.mark.parametrize(("part", "pid"), [("the proxy", "{}"), ("smg", "$(pgrep -P {})")])
def test_a_frozen_part_of_the_router_is_replaced_and_reported(host, owner, part, pid):
    before = runs(host)
    host.sh(f"kill -STOP {pid.format(host.shown('router', 'MainPID'))}")
    assert status(host)["services"][-1]["state"] != "ready"
    eventually(lambda: restarted_since(host, before))
    assert f"{part} was frozen" in story(owner)
    assert (ask().status_code, restarted_since(host, before)) == (200, ["router"])


def test_without_restarts_a_frozen_worker_only_leaves_the_router_and_restart_does_not_wait_for_it(
    host, owner
):
    host.edit(canary={"restart": False})
    assert "canary.restart: true -> false" in sglrig("status", host.file)
    sglrig("deploy", host.file, "--no-resolve")
    before = runs(host)
    signal_the_scheduler(host, "worker-1", "STOP")
    with ThreadPoolExecutor() as pool:
        hanging = [pool.submit(ask) for _ in range(2)]
        eventually(lambda: owner.messages, seconds=120)
        beats = len(owner.beats)
        assert "has not restarted it" in owner.messages[0]["message"]
        assert [one["state"] for one in status(host)["services"]] == ["ready", "frozen", "ready"]
        assert ([ask().status_code for _ in range(4)], restarted_since(host, before)) == ([200] * 4, [])
        assert len(owner.beats) == beats
        said = sglrig("restart", host.file, "worker-1")
    assert [one.result().status_code for one in hanging] == [200, 200]
    assert int(re.search(r"ok  Stop: .*, (\d+) s\)", said)[1]) < 150  # of the 320 that a drain may take
    story(owner)


def test_a_planned_outage_holds_requests_alerts_no_one_and_enters_the_history(host, owner):
    host.edit(workers=[{"role": "both"}])
    sglrig("deploy", host.file, "--no-resolve")
    host.edit(args={"max-running-requests": 32}, router=ROUTER | {"hold": "4m"})
    began = time.time()
    with load(Address(URL)) as tally, ThreadPoolExecutor() as pool:
        deploying = pool.submit(sglrig, "deploy", host.file, "--no-resolve")
        eventually(
            lambda: "wait for worker-0" in (status(host)["deploying"] or {}).get("step", ""), seconds=200
        )
        said = deploying.result()
    numbers = re.findall(r"(?m)^ok .*step (\d+) of (\d+)", said)
    assert numbers[-1][0] == numbers[-1][1]
    assert (tally.lost, tally.whole > 0) == ([], True)
    later = canary(host)["time"] + 30
    eventually(lambda: canary(host)["time"] > later)
    fired = prometheus(
        host, "query", query=f'count_over_time(ALERTS{{alertstate="firing"}}[{time.time() - began:.0f}s])'
    )
    assert (owner.titles, fired["result"]) == ([], [])
    assert prometheus(host, "query", query=f"count_over_time(sglrig:planned[{time.time() - began:.0f}s])")[
        "result"
    ]
    last = json.loads(sglrig("status", host.file, "--history", "--json"))[-1]
    assert last["changes"] == ["router.hold: 2m -> 4m", "args.max-running-requests: 64 -> 32"]
    before = runs(host)
    assert "changes args.max-running-requests: 32 -> 64" in sglrig("rollback", host.file, "--check")
    assert restarted_since(host, before) == []


def test_past_its_hold_a_request_learns_of_the_outage(host, owner):
    host.edit(router=ROUTER | {"hold": "20s"})
    sglrig("deploy", host.file, "--no-resolve")
    host.sh("systemctl kill --signal=KILL sglrig-worker-0")
    answer = ask()
    eventually(lambda: ask().status_code == 200, seconds=300)
    assert (answer.status_code, int(answer.headers["Retry-After"]) > 0) == (503, True)
    assert re.search(r"The server is restarting, since .* UTC, \d+ s ago", answer.text)
    story(owner)


def test_a_stopped_host_still_shows_its_counts_and_records_and_remove_deletes_the_records(host, owner):
    sglrig("stop", host.file)
    counts = {
        one["name"]: one["requests"]
        for one in json.loads(sglrig("keys", "list", host.file, "--json"))["keys"]
    }
    assert (counts["laptop"], counts["(canary)"] > 0, owner.titles) == (1, True, [])
    assert "empty" in sglrig("requests", host.file, "--key", "laptop")
    sglrig("remove", host.file, "--yes")
    assert host.sh(f"ls {layout.ROUTER_STATE}/*.db 2>/dev/null; true") == ""
