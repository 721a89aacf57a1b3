"""Real servers that look healthy and are wrong. Each gets its diagnosis from its URL alone."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from sglrig.agent.probe.machine import answering
from sglrig.base.paths import cache_dir
from sglrig.base.processes import Children
from sglrig.plan import make_plan
from sglrig.plan.units import launch
from sglrig.runtime.packages import stock_tree, unpacked
from tests.support.agents import needs
from tests.support.cli import SGLRIG
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

PORT = 26100
URL = f"http://127.0.0.1:{PORT}"


@contextmanager
def server(argv, log, ready="/health", cwd=None, **env):
    with Children() as children:
        child = children.start(list(map(str, argv)), log, os.environ | env, cwd)
        eventually(lambda: child.process.poll() is not None or answering([URL + ready]), seconds=600)
        assert child.process.poll() is None, child.output()
        yield


def causes(*flags):
    ran = subprocess.run(
        [SGLRIG, "verify", URL, "--json", "--samples=1", *flags], capture_output=True, text=True
    )
    print(ran.stdout)
    assert ran.returncode == 1
    return {finding["cause"]: finding for finding in json.loads(ran.stdout)["diagnosis"]}


@pytest.fixture
def unpatched(runtime, host_file, tmp_path):
    def start(**keys):
        plan = make_plan(host_file("demo", workers=[{"role": "both"}], base_port=PORT - 100, **keys))
        (worker,) = plan.workers
        env = launch.environment(worker, runtime) | {"PYTHONPATH": str(stock_tree(plan.sglang))}
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        return server(launch.command(worker, runtime, None), tmp_path / "log", cwd=runtime, **env)

    return start


def test_unpatched_sglang_never_turns_thinking_on(unpatched):
    with unpatched():
        found = causes()
    assert found["thinking-off"]["checks"] == ["thinking by default"]
    assert "asked to think: reasoning 'My weights" in "".join(found["thinking-off"]["evidence"])


def test_unpatched_sglang_with_thinking_as_its_default(unpatched):
    with unpatched(env={"SGLANG_DEFAULT_THINKING": 1}):
        found = causes()
    assert "off by thinking.type" in found["switch-ignored"]["checks"]


def test_sglang_router_drops_the_switches(serving, runtime, tmp_path):
    prefill, decode = serving.workers
    argv = [runtime / "bin/python", "-m", "sglang_router.launch_router", "--pd-disaggregation"]
    argv += ["--prefill", f"http://127.0.0.1:{prefill.port}", prefill.other_ports[-1]]
    argv += ["--decode", f"http://127.0.0.1:{decode.port}", "--host", "127.0.0.1", "--port", PORT]
    argv += ["--prometheus-host", "127.0.0.1", "--prometheus-port", PORT + 1]
    path = str(unpacked(["sglang-router==0.3.2"]))
    with server(argv, tmp_path / "log", "/readiness", runtime, PYTHONPATH=path, HF_HUB_OFFLINE="1"):
        found = causes()
    assert list(found) == ["router"]
    dropped = {"off by thinking.type", "off by reasoning.enabled", "/v1/responses", "/v1/messages"}
    assert dropped <= set(found["router"]["checks"])


def test_llama_server_with_a_template_that_has_no_think_markers(runtime, tmp_path):
    folder, weights = cache_dir() / "packages/llama.cpp", tmp_path / "smollm2.gguf"
    if not (folder / "bin/llama-server").exists():
        needs("micromamba")
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "llama.cpp=*=cpu*"], check=True
        )
    subprocess.run([runtime / "bin/python", Path(__file__).with_name("smollm2_gguf.py"), weights], check=True)
    argv = [folder / "bin/llama-server", "--model", weights, "--host", "127.0.0.1", "--port", PORT, "--jinja"]
    with server([*argv, "--ctx-size", 8192, "--parallel", 2, "--temp", 0, "--predict", 64], tmp_path / "log"):
        found = causes()
    assert "thinking by default" in found["template-no-think"]["checks"]
    assert "4,096 tokens" in found["context"]["evidence"][0]
    assert "2, for 4 requests" in found["slots"]["evidence"][0]
