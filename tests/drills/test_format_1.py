"""A host that commit ee89367 has deployed, under today's sglrig."""

import subprocess
import sys

import pytest

from benchmarks.lab import new_host
from tests.support.cli import CHECKOUT, sglrig
from tests.support.drills import serves, status
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill


@pytest.fixture
def old_sglrig(tmp_path):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", "ee89367"], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks commit ee89367")
    (folder := tmp_path / "old").mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return lambda *words: sglrig("-m", "sglrig", *words, program=sys.executable, cwd=folder)


def test_it_is_upgraded_and_rolled_back(old_sglrig):
    # It shares this machine's network, since the old release builds its own runtime.
    with new_host("format-1", workers=[{"role": "both"}] * 2) as host:
        old_sglrig("deploy", host.file)
        old = status(host)["release"]
        assert '"ready"' in host.sh("cat /etc/systemd/system/sglrig-worker-0.service")

        assert "There is nothing to delete" in sglrig("prune", host.file, "--yes")
        sglrig("restart", host.file, "worker-1")
        sglrig("stop", host.file)
        assert "stopped on purpose" in sglrig("status", host.file, expect=1)
        assert f"Release {old} is serving" in sglrig("start", host.file)

        assert "would restart: " in sglrig("deploy", host.file, "--check")
        said = sglrig("deploy", host.file)
        assert said.index("would restart: ") < said.index("ok  Stop")
        assert serves(host)
        assert status(host)["previous"] == old
        assert "Nothing changed" in sglrig("deploy", host.file)

        assert f"Rolled back to release {old}" in sglrig("rollback", host.file)
        assert serves(host)
        eventually(lambda: status(host)["ok"])
        assert "Nothing changed" in old_sglrig("deploy", host.file)
