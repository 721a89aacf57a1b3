"""The compile before the switch, with FlashInfer's real build and the real nvcc."""

import os
import subprocess

import pytest

from sglrig.host.rehearsal import rehearse
from sglrig.host.rehearsal.checkpoints import write_described
from sglrig.plan import make_plan
from sglrig.plan.units import launch
from sglrig.runtime import archives
from tests.support.toolkit import cuda_toolkit


@pytest.fixture
def compile_for(runtime, tmp_path, host_file):
    toolkit = cuda_toolkit(runtime, tmp_path / "cuda")

    def run(host, path="", expect=0):
        model = tmp_path / host
        if not model.exists():
            write_described(make_plan(host).models[0].checkpoint, model)
        env = {"CUDA_HOME": str(toolkit), "SGLANG_CACHE_DIR": str(tmp_path / "cache"), "MAX_JOBS": 2}
        plan = make_plan(host_file(host, model=str(model), env=env, kernels="stock"))
        worker = plan.workers[0]
        argv = launch.agent_command(
            runtime, archives.pack(tmp_path), "rehearsal", rehearse.request(plan, worker.argv), "compile"
        )
        variables = launch.local_environment(worker, runtime)
        variables["PATH"] = os.pathsep.join(filter(None, [str(path), variables["PATH"]]))
        result = subprocess.run(argv, env=variables, capture_output=True, text=True, timeout=3000)
        assert result.returncode == expect, result.stdout + result.stderr
        return result.stdout

    return run


def ninja(folder, script):
    (folder / "ninja").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "ninja").chmod(0o755)
    return folder


@pytest.mark.slow
def test_blackwells_modules_reach_ninja_with_the_limit_on_jobs(compile_for, tmp_path):
    compile_for("blackwell", ninja(tmp_path, f'echo "$@" >> {tmp_path}/calls'))
    calls = (tmp_path / "calls").read_text().splitlines()
    assert all(call.endswith("-j 2") and "/cache/runtimes/base-0.5.23-" in call for call in calls)
    for module in ("sampling", "sparse_mla_sm120", "fp4_quantization_120f", "fused_moe_120"):
        assert any(f"/{module}/build.ninja" in call for call in calls), calls


@pytest.mark.drill
def test_a_compile_that_fails_shows_the_compilers_error(compile_for, tmp_path):
    failing = ninja(tmp_path, "echo '[1/9] nvcc -c a.cu'; echo 'a.cu(1): error: no such thing'; exit 1")
    assert compile_for("kpro5", failing, expect=1).splitlines()[-1] == "a.cu(1): error: no such thing"


@pytest.mark.drill
def test_kpro5s_modules_really_compile_and_only_once(compile_for, tmp_path):
    def libraries():
        return {path.name: path.stat().st_mtime for path in (tmp_path / "cache").rglob("*.so")}

    compile_for("kpro5")
    first = libraries()
    assert sorted(name.split("_")[0] for name in first) == ["batch", "sampling.so"]
    compile_for("kpro5")
    assert libraries() == first
