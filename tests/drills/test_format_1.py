"""A host that commit a9e8010 has deployed, under today's sglrig."""

import os
import ssl
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.cli import CHECKOUT, sglrig
from tests.support.drills import serves, status
from tests.support.lab import new_host
from tests.support.running import certificate
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

KEY, TLS = "a-key-for-the-drills-0123", {"cert": "/etc/tls/cert.pem", "key": "/etc/tls/key.pem"}


@pytest.fixture
def old_sglrig(tmp_path):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", "a9e8010"], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks commit a9e8010")
    (folder := tmp_path / "old").mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)

    def run(*words, **options):
        env = os.environ | {"PYTHONPATH": str(folder / "simulation")}
        return sglrig("-m", "sglrig", *words, program=sys.executable, cwd=folder, env=env, **options)

    return run


def test_it_is_upgraded_and_rolled_back(old_sglrig, tmp_path, monkeypatch):
    def asks(key):
        headers, url = {"x-api-key": key}, f"https://127.0.0.1:{host.plan.router.port}/v1/models"
        trusted = ssl.create_default_context(cafile=pair[0])
        return (
            httpx2.get(url, headers=headers, verify=trusted, trust_env=False, timeout=60).status_code == 200
        )

    def workers_read():
        files = f"{TLS['key']} /opt/sglrig/secrets/api-key /opt/sglrig/secrets/keys.json"
        return 3 - host.sh(f"runuser -u sglrig -- cat {files} 2>&1 || true").count("Permission denied")

    pair, router = certificate(tmp_path / "tls"), {"port": 29090, "expose": "127.0.0.1", "tls": TLS}
    monkeypatch.setenv("SGLRIG_API_KEY", KEY)
    # It shares this machine's network, since the old release builds its own runtime.
    with new_host(
        "format-1", workers=[{"role": "both"}] * 2, router=router, base_port=29000, env={"A": "b"}
    ) as host:
        host.sh("userdel sglrig-router")
        for source, path in zip(pair, TLS.values(), strict=True):
            host.sh(f"install -D -m 640 -g sglrig /dev/stdin {path}", Path(source).read_text())
        old_sglrig("deploy", host.file)
        named = next(word for word in old_sglrig("keys", "add", host.file, "ci").split() if "sglrig-" in word)
        old = status(host)["release"]

        assert "There is nothing to delete" in sglrig("prune", host.file, "--yes")
        sglrig("restart", host.file, "worker-1")
        sglrig("stop", host.file)
        assert "stopped on purpose" in sglrig("status", host.file, expect=1)
        assert f"Release {old} is serving" in sglrig("start", host.file)
        (used,) = (one["requests"] for one in status(host)["keys"] if one["name"] == "default")

        assert "would restart: " in sglrig("deploy", host.file, "--check")
        said = sglrig("deploy", host.file)
        assert said.index("would restart: ") < said.index("ok  Stop")
        assert (serves(host), asks(named), workers_read()) == (True, True, 0)
        assert status(host)["previous"] == old
        assert next(one["requests"] for one in status(host)["keys"] if one["name"] == "default") > used
        assert "Nothing changed" in sglrig("deploy", host.file)

        assert f"Rolled back to release {old}" in sglrig("rollback", host.file)
        assert (serves(host), asks(named)) == (True, True)
        eventually(lambda: status(host)["ok"])
        assert "upgrade sglrig" in old_sglrig("deploy", host.file, expect=2)
