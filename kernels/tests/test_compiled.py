"""Each target's machine code, without its card."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import triton

from sglrig_kernels.cuda import build, launch

pytestmark = pytest.mark.no_gpu

TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}  # the most that one block can have


def dump(path, flag):
    env = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}"}
    return subprocess.check_output([TOOLS / "cuobjdump", flag, path], text=True, env=env)


def assert_no_spills(path):
    usage = re.findall(r"REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", dump(path, "-res-usage"))
    print(path.name, "registers:", [registers for registers, *_ in usage])
    assert usage
    assert {(stack, local) for _, stack, local in usage} == {("0", "0")}


@pytest.mark.parametrize("sm", build.TARGETS)
def test_the_cuda_kernels_fit_and_use_tensor_cores(sm, tmp_path):
    path = tmp_path / f"sm{sm}.so"
    build.compile_library(sm, path)
    assert_no_spills(path)
    assert max(map(launch.load(path).shared_bytes, launch.HEADS_PER_BLOCK)) <= SHARED_KIB[sm] * 1024
    kernels = [code for code in dump(path, "-sass").split("Function :") if "attend" in code.split("\n")[0]]
    assert len(kernels) == len(launch.HEADS_PER_BLOCK)
    for code in kernels:
        assert all(word in code for word in ("HMMA.16816.F32.BF16", "LDSM.16.MT88.4"))
        assert {".128" in copy for copy in re.findall(r"LDGSTS\S*", code)} == {True}


@pytest.mark.parametrize("sm", build.TARGETS)
def test_the_triton_kernels_fit_and_use_tensor_cores(sm, tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": str(Path(__file__).parents[1])}
    argv = [sys.executable, Path(__file__).with_name("compile_triton.py"), str(sm), tmp_path]
    shared = json.loads(subprocess.check_output(argv, env=env))
    print(shared)
    for name, size in shared.items():
        path = tmp_path / f"{name}.cubin"
        assert size <= SHARED_KIB[sm] * 1024
        assert_no_spills(path)
        if name != "merge":
            code = dump(path, "-sass")
            assert re.search(r"\b[HQ]G?MMA\.", code)
            assert re.search(r"LDG(STS)?\.\S*128", code)


def test_ranks_that_start_together_build_once(tmp_path, monkeypatch):
    builds = []

    def compile_library(sm, output):
        builds.append(sm)
        subprocess.run(["sh", "-c", 'printf half > "$0"; sleep 0.2; printf whole > "$0"', output], check=True)

    monkeypatch.setenv("SGLRIG_KERNELS_HOME", str(tmp_path))
    monkeypatch.setattr(build, "compile_library", compile_library)
    with ThreadPoolExecutor(8) as ranks:
        assert set(ranks.map(lambda sm: build.built(sm).read_text(), [120] * 8)) == {"whole"}
    assert builds == [120]
