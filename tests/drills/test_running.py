"""Prefill and decode, exposed and watched: the proxy, the monitoring, and recovery."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sglrig.agent.canary.health import IDLE_SILENCE
from sglrig.plan.simulations import STAND_IN
from sglrig.plan.units import monitoring
from tests.support.cli import sglrig
from tests.support.drills import (
    canary,
    from_within,
    listening,
    prometheus,
    reachable,
    restarted_since,
    runs,
    serves,
    status,
)
from tests.support.lab import ADDRESSES, new_host
from tests.support.load import load, tunnel
from tests.support.nvml import build_nvml
from tests.support.stack import client
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

KEY, PORT = "a-key-for-the-drills-0123", 31000
ASK = """
import json, sys, urllib.request as web
url, method, headers = sys.argv[1:]
body = {"model": "demo", "max_tokens": 8, "messages": [{"role": "user", "content": "Hi"}]}
headers = json.loads(headers) | {"Content-Type": "application/json"}
try:
    data = json.dumps(body).encode() if method == "POST" else None
    print(web.build_opener(web.ProxyHandler({})).open(web.Request(url, data, headers), timeout=60).status)
except web.HTTPError as error:
    print(error.code)
"""


@pytest.fixture(scope="module")
def host(network, tmp_path_factory):
    keys = {
        "router": {"port": PORT, "expose": True, "tls": False},
        "monitoring": {"prometheus": True},
    }
    with new_host("running", network["a"], **keys) as host, pytest.MonkeyPatch.context() as patched:
        library = base64.b64encode(build_nvml(tmp_path_factory.mktemp("nvml")).read_bytes()).decode()
        host.sh("base64 -d > /usr/lib/libnvidia-ml.so.1", library)
        patched.delenv("SGLRIG_API_KEY", raising=False)
        assert "there is no API key" in sglrig("deploy", host.file, expect=2)
        patched.setenv("SGLRIG_API_KEY", KEY)
        said = sglrig("deploy", host.file)
        assert (KEY in said + sglrig("plan", host.file, "--json"), STAND_IN in said) == (False, True)
        yield host


def test_no_command_passes_the_stand_in_off_as_sglang(host):
    for command in (["plan"], ["status"], ["verify", "--samples=1"]):
        assert STAND_IN in sglrig(*command, host.file)
    assert "torch" not in host.sh(f"cat /proc/{host.shown('decode-0', 'MainPID')}/maps")


def from_outside(network, route, **headers):
    method, path = route.split()
    return from_within(
        network["outside"], ASK, f"http://{ADDRESSES['a']}:{PORT}{path}", method, json.dumps(headers)
    )


def test_only_the_proxy_can_be_reached_from_outside_even_after_a_firewall_reload(host, network):
    assert [port for port, on_loopback in listening(host).items() if not on_loopback] == [PORT]
    host.sh("nft flush ruleset")
    assert reachable(network["outside"], ADDRESSES["a"], host) == [PORT]
    eventually(lambda: "sglrig-decode-0" in host.sh("nft list tables"))


def test_the_proxy_needs_the_key_and_opens_only_the_clients_routes(host, network):
    bearer = {"Authorization": f"Bearer {KEY}"}
    assert from_outside(network, "POST /v1/chat/completions", **bearer) == 200
    assert from_outside(network, "POST /v1/messages", **{"x-api-key": KEY}) == 200
    assert from_outside(network, "POST /v1/chat/completions") == 401
    for route in (
        "GET /workers",
        "POST /workers",
        "GET /get_server_info",
        "POST /flush_cache",
        "POST /generate",
    ):
        assert from_outside(network, route, **bearer) == 404


def test_the_key_is_in_one_file_and_a_new_one_needs_no_restart(host, network, monkeypatch):
    places = "/etc /opt/sglrig/state.json /opt/sglrig/tools /opt/sglrig/secrets /root /tmp /run /var/log"
    search = f"grep -rlsF -D skip -f - {places} /proc/[0-9]*/cmdline /proc/[0-9]*/environ || true"
    assert host.sh(search, KEY).split() == ["/opt/sglrig/secrets/api-key"]
    before = runs(host)
    monkeypatch.setenv("SGLRIG_API_KEY", KEY[::-1])
    assert "would replace the API key" in sglrig("deploy", host.file, "--check")
    assert "add --yes" in sglrig("deploy", host.file, input="n\n", expect=2)
    assert from_outside(network, "GET /v1/models", Authorization=f"Bearer {KEY}") == 200
    sglrig("deploy", host.file, "--yes")
    assert from_outside(network, "GET /v1/models", Authorization=f"Bearer {KEY}") == 401
    monkeypatch.setenv("SGLRIG_API_KEY", KEY)
    sglrig("deploy", host.file, "--yes")
    monkeypatch.delenv("SGLRIG_API_KEY")
    assert "Nothing changed" in sglrig("deploy", host.file)  # the host keeps its key
    assert restarted_since(host, before) == []


def test_200_streams_come_back_unmixed_and_the_full_queue_restarts_nothing(host):
    before, reports = runs(host), []
    with tunnel(host.plan) as address, load(address, clients=200, length=300, pause=0) as tally:
        eventually(
            lambda: reports.append(canary(host)) or len({report["time"] for report in reports}) > 4,
            seconds=400,
        )
    assert (tally.lost, tally.whole >= 200) == ([], True)
    assert [report["problems"] for report in reports if report["problems"]] == []
    assert restarted_since(host, before) == []


def test_prometheus_scrapes_everything_and_each_query_of_the_dashboard_has_data(host):
    eventually(lambda: [one["health"] for one in prometheus(host, "targets")["activeTargets"]] == ["up"] * 5)
    rules = prometheus(host, "rules")["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}
    dashboard = json.loads(monitoring.shared_files(host.plan)[monitoring.DASHBOARD])
    queries = [panel["targets"][0]["expr"].replace("$rig", host.plan.host) for panel in dashboard["panels"]]
    assert [query for query in queries if not prometheus(host, "query", query=query)["result"]] == []
    assert len(prometheus(host, "query", query="sglrig_gpu_power_watts")["result"]) == 1
    assert host.sh("systemctl is-enabled prometheus || true").strip() == "disabled"


def test_status_shows_the_last_canary(host):
    report = eventually(lambda: (one := status(host))["ok"] and len(one["canary"]["passed"]) == 3 and one)
    assert (report["canary"]["passed"], report["canary"]["open_ports"]) == (
        ["answer", "thinking", "tool_call"],
        [],
    )


def test_a_long_prefill_restarts_nothing(host):
    """In one step, the scheduler is silent for longer than a frozen one may be."""
    before, silences = runs(host), []
    messages = [{"role": "user", "content": "word " * 13_000}]
    with tunnel(host.plan) as address, client(address.tunnel, KEY) as router, ThreadPoolExecutor() as pool:
        asked = pool.submit(router.chat.completions.create, model="demo", messages=messages, max_tokens=2)
        eventually(
            lambda: silences.append(canary(host)["samples"]["prefill-0"]["silence"]) or asked.done(), 120
        )
    assert asked.result().choices
    assert max(silences) > IDLE_SILENCE
    assert restarted_since(host, before) == []


def test_a_frozen_worker_is_named_and_replaced(host):
    before = runs(host)
    host.sh("kill -STOP $(pgrep -P $(systemctl show --value -p MainPID sglrig-decode-0))")
    with tunnel(host.plan) as address, load(address, clients=1):
        eventually(lambda: restarted_since(host, before), seconds=300)
    eventually(lambda: serves(host), seconds=400)
    assert restarted_since(host, before) == ["decode-0"]
    assert "decode-0: it is frozen" in sglrig("logs", host.file, "canary")


@pytest.mark.parametrize("_time", ["first", "second"])
def test_a_hung_transfer_is_named_and_ends_with_a_restart_of_decode(host, _time):
    """Both workers stay healthy. The ports open again once decode has been killed."""
    before, decode = runs(host), host.plan.workers[1]
    ports = [str(port) for port in listening(host) if port - decode.port in range(50, 100)]
    chain = f"type filter hook input priority 0; tcp dport {{ {','.join(ports)} }} drop;"
    host.sh(f"nft 'table inet hang {{ chain c {{ {chain} }}; }}'")
    try:
        eventually(lambda: restarted_since(host, before), seconds=400)
    finally:
        host.sh("nft delete table inet hang")
    eventually(lambda: serves(host), seconds=400)
    assert restarted_since(host, before) == ["decode-0"]
    eventually(lambda: status(host)["ok"])
    assert "its KV transfer hangs" in sglrig("logs", host.file, "canary")


def test_a_service_that_keeps_crashing_waits_longer_each_time(host):
    for _ in range(3):
        eventually(lambda: host.shown("router", "ActiveState") == "active")
        host.sh("systemctl kill --signal=KILL sglrig-router")
        time.sleep(1)
    eventually(lambda: serves(host), seconds=120)
    said = sglrig("logs", host.file, "router", "--lines=2000")
    assert said.index("2 crashes in 15 minutes: waiting 4 s") < said.index("waiting 8 s")
