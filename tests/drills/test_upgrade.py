import pytest

from tests.support.cli import sglrig
from tests.support.drills import canary, restarted_since, runs, status
from tests.support.lab import new_host
from tests.support.load import load, tunnel
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill


@pytest.fixture
def host():
    with new_host(
        "upgrade", sglang="0.5.22", workers=[{"role": "both"}] * 2, base_port=27000, router={"port": 27090}
    ) as host:
        yield host


def test_from_0_5_22_to_0_5_23_with_no_request_lost_and_back_with_no_network(host, network):
    host.sh("install -D /dev/null /var/lib/sglrig/weights/model.safetensors")
    sglrig("deploy", host.file)
    # The template's base runtime is pruned.
    assert host.sh("ls /opt/sglrig/runtimes").split() == sorted(host.plan.runtimes)
    eventually(lambda: canary(host).get("samples", {}).get("worker-0", {}).get("answers"))
    old, before = status(host), runs(host)

    host.edit(sglang="0.5.23")
    with tunnel(host.plan) as address, load(address, clients=1, pause=0.5) as tally:
        assert "ok  Build the patched SGLang" in sglrig("deploy", host.file)
    assert (tally.lost, tally.whole > 0) == ([], True)
    assert restarted_since(host, before) == ["worker-0", "worker-1"]
    assert status(host)["runtime"].startswith("0.5.23-")

    host.sandbox.halt()
    host.sandbox.isolate(network["a"])
    host.sandbox.up()
    assert f"Rolled back to release {old['release']}" in sglrig("rollback", host.file)
    assert "0.5.22" in host.sh(
        "cat /etc/systemd/system/sglrig-worker-0.service; ls /var/lib/sglrig/weights/*"
    )
