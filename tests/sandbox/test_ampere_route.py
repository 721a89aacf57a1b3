"""A deploy tries the Ampere route on the host before it takes the weights. The sandbox is forced onto it."""

import pytest

from sglrig.plan import make_plan
from tests.support.cli import sglrig
from tests.support.lab import lend_base_runtime
from tests.support.sandbox import sh, shown

pytestmark = pytest.mark.drill

HOST, ON_THE_ROUTE = "sandbox-tiny-v4", {"SGLRIG_KERNELS_AMPERE": 1}
ONE_WORKER, TRIAL = [{"role": "both"}], "test: a tiny V4 on the Ampere route"


def test_a_route_that_fails_stops_the_deploy_and_one_that_passes_serves(sandbox, host_file):
    lend_base_runtime(sandbox)
    sglrig("deploy", old := host_file("sandbox", workers=ONE_WORKER, stand_in=True))
    try:
        worker = make_plan(old).workers[0].unit
        before = sh(f"cat /etc/systemd/system/{worker}")
        # SGLang then loads no plugin of ours but the twins, so nothing lifts its gates.
        broken = host_file(HOST, workers=ONE_WORKER, env=ON_THE_ROUTE | {"SGLANG_PLUGINS": "sglrig_twins"})
        said = sglrig("deploy", broken, expect=1)
        assert "DeepSeek-V4 failed its test on the Ampere route" in said
        assert (sh(f"cat /etc/systemd/system/{worker}"), shown(worker, "ActiveState")) == (before, "active")

        sound = host_file(HOST, workers=ONE_WORKER, env=ON_THE_ROUTE)
        assert TRIAL in sglrig("deploy", sound, "--check")
        said = sglrig("deploy", sound)
        assert said.index("ok  Test tiny V4") < said.index("ok  Tune the kernels")
        assert "hooks live (attention: triton; indexer: triton" in said
        assert "This is the Ampere route" in said
        assert "would change nothing" in sglrig("deploy", sound, "--check")
    finally:
        sglrig("remove", "--yes", HOST)
