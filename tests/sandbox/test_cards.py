"""What only a host with cards gets, under real systemd. Files stand for the device nodes and for nvcc."""

import pytest

from sglrig.agent.probe.facts import Cuda, Facts
from sglrig.host.preflight.worker_access import try_as_workers
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import reach
from sglrig.plan import make_plan
from tests.support.sandbox import sh

pytestmark = pytest.mark.slow


def test_the_device_nodes_and_the_compiler_are_tried_without_root_and_inside_the_sandbox(sandbox, host_file):
    sh("install -m660 /dev/null /dev/nvidiactl && install -m666 /dev/null /dev/nvidia0")
    sh(
        "install -D /dev/stdin /srv/cuda/bin/nvcc",
        "#!/bin/sh\nid -un; grep NoNewPrivs /proc/self/status; exit 1",
    )
    plan = make_plan(host_file("kpro5", ssh="sandbox", env={"CUDA_HOME": "/srv/cuda"}))
    try:
        with reach(plan) as connection:
            nodes, compiler = try_as_workers(connection, plan.machines[0], Facts(cuda=Cuda(nvcc="13.0")))
    finally:
        sh("rm /dev/nvidia*")
    assert nodes.evidence == "/dev/nvidiactl: Permission denied"
    assert compiler.evidence.split() == ["nobody", "NoNewPrivs:", "1"]


def test_a_compiler_is_seen_in_the_unit_that_runs_it(sandbox):
    sh("install -D /bin/sleep /srv/cicc && systemd-run --service-type=exec --unit=compiles /srv/cicc 60")
    with reach(make_plan("sandbox")) as connection:
        facts = Agent(connection).ask({"compiling": [["compiles.service", "ssh.service"]]})
    sh("systemctl stop compiles")
    assert facts.compiling == ["compiles.service"]
