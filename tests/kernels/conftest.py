import os
import shutil
import subprocess

import pytest

from sglrig.base.apt import install_packages
from sglrig.base.paths import PATCHES
from sglrig.runtime.local import local_runtime
from sglrig.runtime.packages import stock_tree, unpacked
from sglrig.runtime.recipe import recipe_for
from sglrig.series.cases import Scope


@pytest.fixture(scope="session")
def in_runtime(runtime, tmp_path_factory):
    """Runs a command with the runtime's Python, torch, triton and nvcc, and with pytest."""
    install_packages([] if shutil.which("g++") else ["g++"])
    tools = unpacked(["pytest", "iniconfig", "pluggy"])
    (toolkit,) = runtime.glob("lib/*/site-packages/nvidia/cu13")

    def run(*argv, path=(), expect=0, **variables):
        env = {
            "PYTHON": runtime / "bin/python",
            "PATH": f"{runtime / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, [*path, tools])),
            "CUDA_HOME": toolkit,
            "CUDA_VISIBLE_DEVICES": "",
            "SGLANG_HOST_IP": "127.0.0.1",
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLRIG_KERNELS_HOME": tmp_path_factory.mktemp("kernels"),
        }
        result = subprocess.run(
            argv, env=os.environ | env | variables, capture_output=True, text=True, timeout=1500
        )
        assert result.returncode == expect, (result.stdout + result.stderr)[-6000:]
        return result.stdout

    return run


@pytest.fixture(scope="session")
def release():
    """Returns a Python for an SGLang release, and the folders that put that release on its path."""

    def find(version):
        scope = Scope.of(PATCHES / version)
        python = local_runtime(recipe_for(scope.environment or version, "cpu")) / "bin/python"
        return python, [stock_tree(version), *([unpacked(scope.borrowed)] if scope.borrowed else [])]

    return find
