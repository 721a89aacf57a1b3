"""The life of a deploy that works. One stack serves all of these, and the last test removes it."""

import json
import os
import re
import tarfile

import pytest
import yaml

from sglrig.agent.probe.facts import Facts, Gpu, Gpus
from sglrig.agent.probe.machine import answering
from sglrig.base.errors import Failed
from sglrig.base.paths import HOSTS
from sglrig.deploy.prepare.rehearsal import precompile, rehearse_on
from sglrig.host.rehearsal.checkpoints import write_described
from sglrig.host.rehearsal.model import Rehearsal, RehearsedWorker
from sglrig.host.remote.connections import reach
from sglrig.plan import make_plan
from sglrig.plan.simulations import STAND_IN
from sglrig.verify.checks import SMOKE_TEST
from sglrig.verify.endpoint import Address, Endpoint
from sglrig.verify.suite import verify
from tests.support.cli import sglrig
from tests.support.lab import lend_base_runtime
from tests.support.load import load
from tests.support.plans import in_runtime
from tests.support.sandbox import assert_hand_made_unit_serves, sh, shown
from tests.support.stack import post
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PLAN = make_plan("sandbox")
SECRET = "the-owners-password"


def runs():
    return {service.name: shown(service.unit, "InvocationID") for service in PLAN.services}


def restarted_since(before):
    return [name for name, run in runs().items() if run != before[name]]


def serves():
    return verify(Endpoint(Address(PLAN.url)), checks=SMOKE_TEST).ok


def edit(path, **changes):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


@pytest.fixture(scope="module")
def host(tmp_path_factory, hand_made):
    path = tmp_path_factory.mktemp("my hosts") / "box.yml"
    path.write_text((HOSTS / "sandbox.yml").read_text())
    edit(path, replaces=[hand_made], env={"DB_PASS": SECRET})
    return path


@pytest.fixture(scope="module", autouse=True)
def first_deploy(host, sandbox):
    lend_base_runtime(sandbox)
    # With this variable, a play would do nothing and report ok.
    yield sglrig("deploy", host, env=os.environ | {"ANSIBLE_RUN_TAGS": "web"})
    sglrig("remove", "--yes", host)


def test_a_deploy_ends_with_reasoning_a_tool_call_and_the_url(first_deploy):
    assert (first_deploy.count("PASS"), first_deploy.count("SKIP  draft")) == (len(SMOKE_TEST) - 1, 1)
    assert f"URL    {PLAN.url}/v1" in first_deploy
    assert serves()


def test_the_workers_are_sglang_itself_and_hand_over_through_mooncake(first_deploy):
    assert STAND_IN not in first_deploy
    assert len(sh("pgrep -f '^sglang::scheduler'").split()) == 2
    assert "TcpTransport: listen" in sh("journalctl -u sglrig-decode-0")


def test_a_deploy_rehearses_before_it_stops_anything_and_shows_each_stage(first_deploy):
    steps = ["ok  Rehearse prefill-0, decode-0", "ok  Stop: old-router.service", "decode-0: import SGLang"]
    assert sorted(steps, key=first_deploy.index) == steps
    numbers = [tuple(map(int, one)) for one in re.findall(r"(?m)^ok .*step (\d+) of (\d+)", first_deploy)]
    assert set(numbers) == {(number, numbers[0][1]) for number in range(1, numbers[0][1] + 1)}


def test_a_deploy_says_what_the_workers_got_and_clients_get_that(first_deploy, host):
    assert "The workers hold 64 requests at once, and a context of 65,530 tokens" in first_deploy
    assert "model_context_window = 65530" in sglrig("client", host, "codex")


def test_a_worker_starts_with_a_limit_on_compile_jobs():
    environ = sh(f"cat /proc/{shown('sglrig-decode-0.service', 'MainPID')}/environ")
    assert re.search(r"\0MAX_JOBS=[1-9]\d*\0", environ)


def test_a_flag_that_sglang_refuses_stops_no_service(host_file):
    before = runs()
    said = sglrig("deploy", host_file("sandbox", args={"context-length": 10**6}), expect=1)
    assert "is greater than the derived context_length" in said
    assert restarted_since(before) == []


@pytest.fixture
def with_cards(host_file, tmp_path):
    """kpro5's plan, in the runtime that the sandbox has, with Qwen's config in root's home."""
    config = write_described("qwen3.6-27b", tmp_path / "model") / "config.json"
    sh("install -D -m644 /dev/stdin /root/qwen/config.json", config.read_text())
    env = {"CUDA_HOME": "/srv/cuda", "CXX": "/srv/cuda/bin/nvcc"}
    return in_runtime(
        make_plan(host_file("kpro5", ssh="sandbox", model="/root/qwen", env=env)),
        PLAN.workers[0].runtime,
        PLAN.base_runtime,
    )


@pytest.mark.drill
def test_a_card_is_rehearsed_inside_a_workers_sandbox_with_the_memory_that_it_reports(with_cards):
    with_ecc = Facts(gpus=Gpus(cards=[Gpu(index=0, name="NVIDIA RTX A6000", memory_mib=46068)]))
    with reach(with_cards) as connection:
        (worker,) = rehearse_on(connection, with_cards, with_cards.workers, with_ecc).workers
    assert (worker.unfinished, worker.budget.card_gib) == ("", 45)
    assert "--max-running-requests 8 becomes" in worker.overrides[0]


NVCC = """#!/bin/sh
[ "$1" = --version ] && exec echo 'Cuda compilation tools, release 13.0, V13.0.88'
[ -e /srv/cuda/broken ] && echo 'a.cu(1): error: broken on purpose' && exit 1
while [ "$1" != -o ]; do shift; done
echo "$MAX_JOBS $(id -un)" > "$2"
"""


@pytest.mark.drill
def test_kernels_compile_into_the_runtimes_cache_while_the_old_release_serves(with_cards):
    sh("install -D /dev/stdin /srv/cuda/bin/nvcc && touch /srv/cuda/broken", NVCC)
    before, resolution = (
        runs(),
        Rehearsal(checkpoint="", workers=[RehearsedWorker(name="worker-0", precompiled=["a"])]),
    )
    with reach(with_cards) as connection:
        with pytest.raises(Failed, match="broken on purpose"):
            precompile(connection, with_cards, resolution, Facts())
        sh("rm /srv/cuda/broken")
        precompile(connection, with_cards, resolution, Facts())
    built = sh(
        f"find /var/lib/sglrig/.cache/sglang/runtimes/{PLAN.base_runtime} -name '*.so' -exec cat {{}} +"
    )
    assert re.fullmatch(r"([1-9]\d* sglrig\n){2}", built)
    assert restarted_since(before) == []


def test_a_report_has_the_hosts_facts_and_logs_and_not_its_key(host, tmp_path):
    key = "a-key-of-this-host"
    sh("install -D /dev/stdin /opt/sglrig/secrets/api-key", key)
    answering([f"{PLAN.workers[1].url}/{key}"])  # the worker logs the path
    eventually(lambda: key in sh("journalctl -n 200 -u sglrig-decode-0"))
    sglrig("report", host, tmp_path / "report.tar.gz")
    with tarfile.open(tmp_path / "report.tar.gz") as archive:
        files = {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}
    assert "Load weight end" in files["host-0/logs/decode-0.log"]
    assert "sglang-0.5.23" in files["host-0/versions.txt"]
    assert json.loads(files["host-0/facts.json"])["capacity"]["memory_bytes"]
    assert [name for name, text in files.items() if key in text or SECRET in text] == []


@pytest.mark.drill
def test_a_worker_that_dies_at_its_start_gets_a_cause(host_file):
    # A tiny fraction would still leave a pool whenever some memory is freed during the start.
    keys = {"args": {"mem-fraction-static": -0.5}, "workers": [{"role": "both"}]}
    said = sglrig("deploy", host_file("sandbox", **keys), expect=1)
    assert "cause [kv-pool]: in worker-0" in said
    assert "is back (verified)" in said


def test_stock_kernels_are_not_tuned(host):
    assert "reads no table" in sglrig("tune", host, expect=2)


@pytest.mark.drill
def test_check_refuses_a_misspelt_flag_and_shows_a_new_key(host, host_file, monkeypatch):
    said = sglrig("deploy", host_file("sandbox", args={"max-runing-requests": 8}), "--check", expect=1)
    assert "unrecognized arguments: --max-runing-requests" in said
    sh("install -D /dev/stdin /opt/sglrig/secrets/api-key", "the-key-of-this-host")
    monkeypatch.setenv("SGLRIG_API_KEY", "the-key-of-another-host")
    exposed = host_file("sandbox", router={"port": PLAN.router.port, "expose": "127.0.0.1", "tls": False})
    assert "would replace the API key" in sglrig("deploy", exposed, "--check")


@pytest.mark.drill
def test_a_second_host_that_has_died_can_be_dropped(host):
    state = json.loads(sh("cat /opt/sglrig/state.json"))
    state["release"]["id"] = "with-two"
    state["release"]["stack"]["models"][0]["workers"][1]["machine"] = "sandbox:gone"
    state["release"]["units"]["sandbox:gone"] = {}
    sh("cat > /opt/sglrig/state.json", json.dumps(state))
    assert "unreachable" in sglrig("status", host, expect=1)
    assert "so sandbox:gone keeps its services" in sglrig("deploy", host)
    assert "after with-two" in sglrig("status", host)


def test_the_replaced_unit_is_stopped_and_disabled(hand_made):
    assert (shown(hand_made, "ActiveState"), shown(hand_made, "UnitFileState")) == ("inactive", "disabled")


def test_the_router_has_a_user_of_its_own_and_only_that_reads_the_keys(host):
    users = [sh(f"ps -o user:20= -p {shown(one.unit, 'MainPID')}").strip() for one in PLAN.services]
    assert users == ["sglrig", "sglrig", "sglrig-router"]
    sglrig("keys", "add", host, "laptop")
    reads = (
        "runuser -u {} -- sh -c 'cat /opt/sglrig/secrets/keys.json /run/sglrig-router/smg-key || true' 2>&1"
    )
    assert [sh(reads.format(user)).count("Permission denied") for user in users[1:]] == [2, 0]


def test_without_nftables_nothing_listens_beyond_loopback():
    assert "not permitted" in sh("nft list tables 2>&1 || true")
    pids = sh("pgrep --uid sglrig,sglrig-router").split()
    own = set(re.findall(r"socket:\[(\d+)", sh(f"ls -l {' '.join(f'/proc/{pid}/fd' for pid in pids)}; true")))
    rows = [line.split() for line in sh("cat /proc/net/tcp*").splitlines()]
    addresses = {row[1].partition(":")[0][-8:] for row in rows if row[3] == "0A" and row[9] in own}
    assert addresses == {"0100007F"}


def test_another_user_of_the_host_can_only_read_a_workers_reports():
    ask = f"""
import urllib.request as web
for path, data in ("/metrics", None), ("/flush_cache", b""), ("/v1/completions", b"{{}}"):
    try:
        print(web.urlopen("{PLAN.workers[1].url}" + path, data).status)
    except web.HTTPError as error:
        print(error.code)
"""
    assert sh("runuser -u nobody -- python3", ask).split() == ["200", "403", "403"]
    assert sh("python3", ask).split()[1] == "200"


def test_a_variable_reaches_the_worker_and_no_other_user():
    assert f"DB_PASS={SECRET}" in sh(f"cat /proc/{shown('sglrig-decode-0.service', 'MainPID')}/environ")
    look = "grep -rhsaF DB_PASS /etc /opt/sglrig/secrets /opt/sglrig/*.json /run /proc/[0-9]*/cmdline -D skip"
    assert SECRET not in sh(f"runuser -u nobody -- sh -c '{look}; systemctl show sglrig-\\*'")


def test_a_host_is_operated_although_its_file_does_not_plan(host, tmp_path):
    (broken := tmp_path / "broken.yml").write_text("ssh: sandbox\nworkers: [{role: both\n")
    assert "does not plan" in sglrig("status", broken)
    assert "/v1/chat/completions" in sglrig("logs", broken, "decode-0", "--lines=1000")
    sglrig("keys", "add", broken, "ci")
    sglrig("keys", "revoke", broken, "ci")
    assert "all are kept" in sglrig("prune", broken, "--yes")


def test_a_command_follows_the_release_and_not_an_edited_file(host_file, tmp_path):
    edited = host_file("sandbox", workers=[{"role": "both"}], router={"port": 31999}, base_port=27000)
    assert "decode-0" in sglrig("logs", edited, "--lines=1000")
    (request := tmp_path / "request.json").write_text(json.dumps({"input": "Hello there"}))
    assert "Hello there" in sglrig("prompt", edited, request)


def test_status_and_logs_show_the_services(host):
    assert sglrig("status", host).count(" ready ") == 3
    assert "/v1/chat/completions" in sglrig("logs", host, "decode", "--lines", "1000")


def test_status_shows_how_much_of_the_clients_prompts_was_cached(host):
    for _ in range(2):
        post(
            PLAN,
            "chat",
            {"messages": [{"role": "user", "content": "Read this again. " * 100}], "max_tokens": 2},
        )
    (rates,) = json.loads(sglrig("status", host, "--json"))["rates"]
    assert (rates["model"], rates["cached_share"] > 0, rates["tokens_per_step"]) == ("demo", True, None)
    assert "% of the prompts cached, in the last" in sglrig("status", host)


def test_each_worker_has_warmed_up_before_it_listened(host):
    for role in ("prefill", "decode"):
        said = sglrig("logs", host, role, "--grep", "warm(ed)? up |Uvicorn running")
        before = said.partition("Uvicorn running")[0]
        assert ("a grammar in" in before, "penalties in a batch of 2" in before) == (True, True), said
        assert "Could not" not in said


def test_an_empty_answer_is_explained_and_found_in_the_logs_by_its_bodys_id(host):
    answer = post(PLAN, "chat", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}).json()
    eventually(lambda: "limit of 5 tokens" in sglrig("requests", host, "--since", "1h", "--odd"), seconds=20)
    assert "decode-0[" in sglrig("logs", host, "--request", answer["id"])
    assert re.search(r"anonymous.*\n +demo ", sglrig("keys", "list", host, "--since", "7d"))


def test_a_second_deploy_changes_nothing_and_restarts_nothing(host):
    look = "find /opt/sglrig /etc/systemd/system -maxdepth 2 -printf '%p %T@\\n' | sort"
    files, before = sh(look), runs()
    assert "Nothing changed" in sglrig("deploy", host)
    assert (sh(look), restarted_since(before)) == (files, [])


@pytest.mark.drill
@pytest.mark.parametrize("worker", ["decode-0", "prefill-0"])
def test_a_worker_that_is_killed_returns_by_itself_and_new_requests_wait_for_it(host, worker):
    before = runs()
    sh(f"kill -KILL {shown(f'sglrig-{worker}.service', 'MainPID')}")
    with load(Address(PLAN.url)) as tally:
        eventually(lambda: restarted_since(before))
        eventually(serves, seconds=600)
    assert (tally.lost, restarted_since(before)) == ([], [worker])


@pytest.mark.drill
def test_requests_wait_through_a_restart_of_everything(host):
    with load(Address(PLAN.url)) as tally:
        sglrig("restart", host)
    assert (tally.lost, tally.whole > 0) == ([], True)


@pytest.mark.drill
def test_an_installed_sglrig_changes_one_flag_and_restarts_one_service(host, installed):
    before = runs()
    edit(host, router={"port": PLAN.router.port, "env": {"DEPLOYED_BY": str(installed)}})
    assert "Deployed release" in sglrig("deploy", host.name, program=installed, cwd=host.parent)
    assert restarted_since(before) == ["router"]


@pytest.mark.drill
def test_a_release_that_fails_gives_way_to_the_one_before(host, host_file):
    before = runs()
    router = {"port": PLAN.router.port, "args": {"max-payload-size": 10}}
    said = sglrig("deploy", host_file("sandbox", router=router, env={"DB_PASS": SECRET}), expect=1)
    assert "HTTP 413" in said
    assert "is back (verified)" in said
    assert restarted_since(before) == ["router"]
    assert "another release" not in sglrig("status", host)


@pytest.mark.drill
def test_service_returns_after_a_power_cut(sandbox, hand_made):
    sandbox.halt()
    assert not serves()
    sandbox.up()
    eventually(serves, seconds=600)
    assert shown(hand_made, "ActiveState") == "inactive"


def test_remove_gives_the_replaced_unit_back(host):
    sglrig("remove", "--yes", host)
    assert_hand_made_unit_serves()
    assert sh("find /opt -maxdepth 1 -name sglrig; pgrep --uid sglrig,sglrig-router || true") == ""
