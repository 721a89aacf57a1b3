"""Real SmolLM2, from a stand-in hub on loopback that wants a token and fails once."""

import hashlib
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from benchmarks.lab import new_host
from tests.support.cli import sglrig
from tests.support.drills import canary, restarted_since, runs
from tests.support.mock_server import mock_server
from tests.support.stack import client

pytestmark = pytest.mark.drill

MODEL, COMMIT, TOKEN = "HuggingFaceTB/SmolLM2-135M-Instruct", "1" * 40, "hf_for_the_drill"
FETCH = f"""
from huggingface_hub import snapshot_download
print(snapshot_download('{MODEL}', allow_patterns=['*.json', '*.safetensors']))
"""


@pytest.fixture(scope="module")
def hub(runtime):
    folder = Path(subprocess.check_output([runtime / "bin/python", "-c", FETCH], text=True).strip())
    files = {path.name: path for path in folder.iterdir() if path.is_file()}
    ids = {name: hashlib.sha1(name.encode()).hexdigest() for name in files}

    def answer(to):
        path = urlsplit(to.path).path
        name = path.rpartition("/")[2]
        if to.headers["Authorization"] != f"Bearer {TOKEN}":
            to.send({"error": "gated"}, status=401)
        elif "/tree/" in path:
            to.send(
                [
                    {"type": "file", "path": one, "size": files[one].stat().st_size, "oid": ids[one]}
                    for one in files
                ]
            )
        elif path.startswith("/api/"):
            to.send({"id": MODEL, "sha": COMMIT})
        elif to.command == "GET" and name in server.failing:
            to.send({"error": "gone"}, status=404)
        else:
            server.sent += [name] * (to.command == "GET")
            body = [files[name].read_bytes()] if to.command == "GET" else []
            to.send(*body, ETag=ids[name], X_Repo_Commit=COMMIT, Content_Length=files[name].stat().st_size)
        return True

    with mock_server() as server:
        server.intercept, server.sent, server.failing = answer, [], ["model.safetensors"]
        yield server


@pytest.fixture(scope="module")
def host(hub):
    keys = {"profile": "smollm2", "workers": [{"role": "both"}], "env": {"HF_ENDPOINT": hub.url}}
    keys |= {"canary": {"restart": True}, "args": {"chunked-prefill-size": -1, "mem-fraction-static": 0.5}}
    with new_host("download", base_port=25000, router={"port": 25090}, **keys) as host:
        yield host


def test_the_weights_come_before_the_switch_and_a_second_try_resumes(host, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    said = sglrig("deploy", host.file, expect=1)
    assert f"cannot download {MODEL}" in said
    assert host.sh("find /etc/systemd/system -name 'sglrig*'") == ""
    first, hub.sent, hub.failing = hub.sent, [], []

    said += sglrig("deploy", host.file)
    assert ("config.json" in first, "model.safetensors" in hub.sent, set(first) & set(hub.sent)) == (
        True,
        True,
        set(),
    )
    assert "Paris" in said
    places = "/etc /opt/sglrig/state.json /opt/sglrig/secrets /root /tmp /run /var/log /var/lib/sglrig"
    assert TOKEN not in said + host.sh(f"grep -rlsF -D skip -f - {places} | sed 's/^/{TOKEN}/'", TOKEN)

    hub.requests.clear()
    assert "Nothing changed" in sglrig("deploy", host.file)
    assert hub.requests == []


def test_a_long_prefill_restarts_nothing(host):
    """In one step, on one core, the scheduler is silent for longer than a frozen one may be."""
    before, silences, done = runs(host), [], threading.Event()

    def watch():
        while not done.wait(2):
            silences.append(canary(host)["pulses"]["worker-0"]["silence"])

    threading.Thread(target=watch).start()
    try:
        with client(host.plan.url) as router:
            messages = [{"role": "user", "content": "word " * 7900}]
            router.chat.completions.create(model="smollm2", messages=messages, max_tokens=1, timeout=600)
    finally:
        done.set()
    assert restarted_since(host, before) == []
    if max(silences) < 20:
        pytest.skip(f"this CPU prefills too quickly to tempt the canary: {max(silences):.0f} s")


def test_a_shard_that_was_cut_short_stops_the_next_deploy(host):
    host.sh("truncate -s -1 /var/lib/sglrig/.cache/huggingface/hub/*/snapshots/*/model.safetensors")
    assert "are not whole" in sglrig("preflight", host.file, expect=2)
