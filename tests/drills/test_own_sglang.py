"""A commit, a patch and a wheel of the owner's, deployed with real SGLang and rolled back."""

import pytest

from sglrig.series.edits import diff_of
from tests.support.cli import sglrig
from tests.support.drills import serves, status
from tests.support.lab import new_host
from tests.support.wheels import commit_all, write_checkout, write_wheel

pytestmark = pytest.mark.drill
ENGINE = "sglang/srt/entrypoints/engine.py"


@pytest.fixture
def host():
    keys = {"workers": [{"role": "both"}], "base_port": 27000, "router": {"port": 27090}}
    with new_host("own-sglang", stand_in=False, **keys) as host:
        yield host


def logged(host):
    run = host.shown("worker-0", "InvocationID")
    return host.sh(f"journalctl -o cat _SYSTEMD_INVOCATION_ID={run} | grep '^OWN' | sort -u").splitlines()


def test_all_three_reach_the_worker_and_roll_back_with_the_runtime(host, tmp_path):
    sglrig("deploy", host.file)
    plain = status(host)["runtime"]

    write_checkout(tmp_path / "fork", "0.5.23")
    engine = tmp_path / "fork/python" / ENGINE
    committed = engine.read_bytes() + b"print('OWN commit', flush=True)\n"
    engine.write_bytes(committed)
    commit = commit_all(tmp_path / "fork")
    engine.write_text("raise SystemExit('a later commit')")
    commit_all(tmp_path / "fork")
    (tmp_path / "mine.patch").write_text(diff_of(f"python/{ENGINE}", committed, committed + b"import mine\n"))
    wheel = write_wheel(tmp_path, "mine", code="print('OWN patch and wheel', flush=True)")
    source = {"git": (tmp_path / "fork").as_uri(), "ref": commit}
    host.edit(sglang=source, patches=[str(tmp_path / "mine.patch")], packages=[str(wheel)])
    assert "The series for 0.5.23, on SGLang git-" in sglrig("deploy", host.file)
    assert status(host)["runtime"] == host.plan.workers[0].runtime != plain
    assert logged(host) == ["OWN commit", "OWN patch and wheel"]
    assert "Nothing changed" in sglrig("deploy", host.file)

    host.edit(packages=["xgrammar==99"])
    assert "xgrammar==99" in sglrig("deploy", host.file, expect=2)
    assert serves(host)

    sglrig("rollback", host.file)
    assert logged(host) == []
    assert plain in host.sh("cat /etc/systemd/system/sglrig-worker-0.service")
