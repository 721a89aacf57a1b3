"""The probe's trials of the compiler and the device nodes. tests/sandbox/ runs it inside real units."""

import pytest

from sglrig.agent.probe.facts import Cuda, Facts
from sglrig.host.preflight import worker_access
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.plan import make_plan
from tests.support.toolkit import cuda_toolkit, runtimes_cuda
from tests.support.trees import write_files

MACHINE = make_plan("blackwell").on("")


def said(facts):
    return "\n".join(map(str, worker_access.problems(MACHINE, facts, has_user=True)))


@pytest.mark.slow
@pytest.mark.drill
def test_the_real_nvcc_compiles_and_links_for_each_card_and_a_missing_library_is_named(runtime, tmp_path):
    home = cuda_toolkit(runtime, tmp_path / "cuda")
    for sm in (86, 120):
        assert Agent(Connection()).ask({"compile_error": [home, sm]}).compile_error == ""
    (home / "lib64/libnvrtc.so").unlink()
    problem = said(Agent(Connection()).ask({"compile_error": [home, 120]}))
    assert "cannot compile and link a CUDA file for sm_120" in problem
    assert "-lnvrtc" in problem


@pytest.mark.slow
def test_an_nvcc_with_another_versions_headers_is_refused(runtime):
    assert "of one version" in said(Agent(Connection()).ask({"compile_error": [runtimes_cuda(runtime), 86]}))


def test_a_toolkit_that_is_older_than_glibc_gets_its_own_fix():
    error = 'mathcalls.h(206): error: exception specification is incompatible with that of previous "rsqrt"'
    assert "too old for the host's glibc" in said(Facts(compile_error=error))


def test_the_compiler_is_tried_once_and_only_when_it_is_there():
    def asked(facts):
        return [
            "compile_error" in worker_access.questions(MACHINE, worker, facts) for worker in MACHINE.workers
        ]

    assert asked(Facts(cuda=Cuda(nvcc="13.0"))) == [True, False]
    assert asked(Facts(cuda=Cuda(nvcc="13.0"), missing_packages=["g++"])) == [False, False]


def test_a_cards_node_is_found_by_its_minor_number(tmp_path):
    known = {
        f"proc/driver/nvidia/gpus/0000:0{bus}:00.0/information": f"Device Minor: \t {minor}\n"
        for bus, minor in ((1, 1), (2, 0))
    }
    write_files(tmp_path, known | {"dev/nvidiactl": "", "dev/nvidia0": ""})
    (tmp_path / "dev/nvidia1").mkdir()  # not even root can open this for writing
    assert Agent(Connection()).ask({"closed_devices": [[1], tmp_path]}).closed_devices == []
    problem = said(Agent(Connection()).ask({"closed_devices": [[0], tmp_path]}))
    assert "dev/nvidia1" in problem
    assert "NVreg_DeviceFileMode=0666" in problem
