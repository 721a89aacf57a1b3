"""`sglrig optimize` on sandbox hosts: cut short with the stand-in, and to the end with SmolLM2."""

import json
import signal
import socket
import subprocess

import pytest

from tests.support.cli import sglrig
from tests.support.drills import serves
from tests.support.lab import new_host
from tests.support.running import running
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

PORTS = {"base_port": 25000, "router": {"port": 25090}}
STORED = "cat /opt/sglrig/state.json /etc/systemd/system/sglrig*.*"


def verdicts(folder):
    (path,) = folder.glob("*.json")
    trials = json.loads(path.read_text())["trials"]
    return {one["changes"][-1]: one["verdict"] for one in trials if one["changes"]}


def refuses_clients(host):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", host.plan.router.port)) != 0


@pytest.fixture(scope="module")
def stand_in():
    candidates = {name: {"layout": ["both"] * count} for name, count in (("one", 1), ("two", 2))}
    with new_host("optimize", candidates=candidates, base_port=26000, router={"port": 26090}) as host:
        sglrig("deploy", host.file)
        yield host


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_search_that_is_cut_short_gives_the_host_back_and_goes_on_later(stand_in, tmp_path, number):
    host, before = stand_in, stand_in.sh(STORED)
    words = (
        "optimize",
        "--yes",
        host.file,
        "--concurrency",
        "2",
        "--samples",
        "2",
        "--pause",
        "0",
        "--out",
        tmp_path,
    )
    with running(*words, until="Trying") as search:
        eventually(lambda: host.shown("worker-1", "ActiveState") == "active", 240)
        assert refuses_clients(host)
        search.send_signal(number)
        search.wait(180)
    eventually(lambda: host.sh(STORED) == before and serves(host), 180)
    assert list(verdicts(tmp_path)) == ["one"]
    if number == signal.SIGINT:
        said = sglrig(*words)
        assert (said.startswith("sandbox:optimize will be out of service"), "Going on from" in said) == (
            True,
            True,
        )
        assert (list(verdicts(tmp_path)), said.count("Trying")) == (["one", "two"], 1)
        assert (host.sh(STORED), serves(host)) == (before, True)


def test_the_budget_ends_a_search_and_the_host_serves_again(stand_in):
    before = stand_in.sh(STORED)
    assert "add --yes" in sglrig("optimize", stand_in.file, input="n\n", expect=2)
    assert "too short" in sglrig("optimize", "--yes", stand_in.file, "--budget", "12s", expect=1)
    assert (stand_in.sh(STORED), serves(stand_in)) == (before, True)


def test_with_real_weights_the_faster_candidate_wins_and_the_broken_ones_do_not(tmp_path):
    candidates = {
        "prefix cache": {"args": {"disable-radix-cache": False}},
        "no such flag": {"args": {"cuda-graph-max-bs": 8}},
        "half the layers": {"args": {"json-model-override-args": {"num_hidden_layers": 15}}},
    }
    keys = {"profile": "smollm2", "stand_in": False, "workers": [{"role": "both"}], "candidates": candidates}
    only = [word for name in ("FlashInfer attention", *candidates) for word in ("--only", name)]
    sizes = (
        "--concurrency",
        "1,4",
        "--turn-tokens",
        "16",
        "--output-tokens",
        "8",
        "--pause",
        "0",
        "--samples",
        "20",
    )
    with new_host("search", args={"disable-radix-cache": True, "dtype": "float32"}, **keys, **PORTS) as host:
        sglrig("deploy", host.file)
        before = host.sh(STORED)
        said = sglrig(
            "optimize", "--yes", host.file.name, *only, *sizes, "--out", tmp_path, cwd=host.file.parent
        )
        print(said)
        assert verdicts(tmp_path) == {
            "FlashInfer attention": "failed",
            "prefix cache": "faster",
            "no such flag": "refused",
            "half the layers": "worse",
        }
        assert (host.sh(STORED), refuses_clients(host)) == (before, False)
        subprocess.run(["git", "apply", "-p0"], input=said, text=True, cwd=host.file.parent, check=True)
        assert "--disable-radix-cache" not in host.plan.workers[0].argv
