"""SmolLM2's files, from a stand-in hub on loopback that wants a token and fails once."""

import hashlib
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.cli import sglrig
from tests.support.lab import new_host
from tests.support.mock_server import mock_server

pytestmark = pytest.mark.drill

MODEL, COMMIT, TOKEN = "HuggingFaceTB/SmolLM2-135M-Instruct", "1" * 40, "hf_for_the_drill"
LATER = "2" * 40
HUB = "/var/lib/sglrig/.cache/huggingface/hub"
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
        commit = next((one for one in (COMMIT, LATER) if one in path), server.main)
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
            to.send({"id": MODEL, "sha": commit})
        elif to.command == "GET" and name in server.failing:
            to.send({"error": "gone"}, status=404)
        else:
            server.sent += [name] * (to.command == "GET")
            body = [files[name].read_bytes()] if to.command == "GET" else []
            to.send(*body, ETag=ids[name], X_Repo_Commit=commit, Content_Length=files[name].stat().st_size)
        return True

    with mock_server() as server:
        server.intercept, server.sent, server.failing = answer, [], ["model.safetensors"]
        server.main = COMMIT
        yield server


@pytest.fixture(scope="module")
def host(hub):
    keys = {"model": MODEL, "workers": [{"role": "both"}], "env": {"HF_ENDPOINT": hub.url}}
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
    places = "/etc /opt/sglrig/state.json /opt/sglrig/secrets /root /tmp /run /var/log /var/lib/sglrig"
    assert TOKEN not in said + host.sh(f"grep -rlsF -D skip -f - {places} | sed 's/^/{TOKEN}/'", TOKEN)

    hub.requests.clear()
    assert "Nothing changed" in sglrig("deploy", host.file)
    assert hub.requests == []


def test_a_release_keeps_its_commit_and_a_rollback_brings_it_back(host, hub, monkeypatch):
    def loaded():
        return host.sh(f"cat /proc/{host.shown('worker-0', 'MainPID')}/cmdline").split("/snapshots/")[1][:40]

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.main = LATER
    host.sh(f"for ref in {HUB}/*/refs/main; do printf {LATER} > $ref; done")
    assert "Nothing changed" in sglrig("deploy", host.file)
    host.edit(args={"revision": "latest"})
    assert f"{MODEL} moves from commit {COMMIT} to {LATER}" in sglrig("deploy", host.file)
    assert loaded() == LATER
    assert "nothing to delete" in sglrig("prune", host.file, "--yes")
    sglrig("rollback", host.file)
    assert (loaded(), COMMIT in sglrig("status", host.file)) == (COMMIT, True)


def test_a_shard_that_was_cut_short_stops_the_next_deploy(host):
    host.sh(f"truncate -s -1 {HUB}/*/snapshots/*/model.safetensors")
    assert "are not whole" in sglrig("preflight", host.file, expect=2)
