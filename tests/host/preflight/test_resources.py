"""The real probe, with scripts for NVIDIA's programs and a folder for /sys and /dev."""

import json
import os
import struct
from dataclasses import replace

import pytest

from sglrig.agent.probe.facts import Cached, Disk
from sglrig.host.preflight import resources, weights
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.plan import make_plan

GIB = 2**30
BRIDGE = "0000:00:01.1"
P2P = " \tGPU0\tGPU1\t\n GPU0\tX\t{0}\t\n GPU1\t{0}\tX\t\n\nLegend:\n\n  X    = Self\n  OK   = Status Ok\n"


@pytest.fixture
def judge(tmp_path, monkeypatch, host_file):
    def write(name, text, mode=0o644):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(mode)

    def judge(
        driver="580.95.05",
        nvcc="13.0",
        p2p="OK",
        acs="-",
        iommu="identity",
        nodes=("ctl", "-uvm"),
        keys=None,
        hmm_is_off="Y",
        free=10**12,
        **has,
    ):
        rows = "".join(f"{index}, 00000000:0{index + 1}:00.0, {driver}\n" for index in (0, 1))
        write(
            "bin/nvidia-smi", f"#!/bin/sh\n[ $1 = topo ] && echo '{P2P.format(p2p)}' || echo '{rows}'", 0o755
        )
        write(
            "bin/lspci", f"#!/bin/sh\necho 'ACSCap: SrcValid+'; echo 'ACSCtl: SrcValid{acs} TransBlk-'", 0o755
        )
        if nvcc:
            write("bin/nvcc", f"#!/bin/sh\necho 'Cuda compilation tools, release {nvcc}, V{nvcc}.88'", 0o755)
        for name in ("run/systemd/container", *(f"dev/nvidia{node}" for node in nodes)):
            write(name, "")
        write("sys/module/nvidia_uvm/parameters/uvm_disable_hmm", f"{hmm_is_off}\n")
        (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
        for card in ("0000:01:00.0", "0000:02:00.0"):
            write(f"sys/devices/{BRIDGE}/{card}/iommu_group/type", iommu)
            (tmp_path / "sys/bus/pci/devices" / card).symlink_to(tmp_path / "sys/devices" / BRIDGE / card)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

        keys = {"workers": [{"role": "both", "gpus": "0-1"}], "env": {"CUDA_HOME": str(tmp_path)}} | (
            keys or {}
        )
        plan = make_plan(host_file("blackwell", **keys))
        questions = resources.questions(plan.on(""))
        facts = Agent(Connection()).ask(questions | {"cuda": [*questions["cuda"], tmp_path]})
        ample = {
            "glibc": "2.36",
            "memory_bytes": 64 * GIB,
            "shm_bytes": 8 * GIB,
            "memlock_bytes": None,
            "can_filter": True,
        }
        disks = dict.fromkeys(facts.capacity.disks, Disk(device=1, free_bytes=free))
        facts.capacity = replace(facts.capacity, **ample | {"disks": disks} | has)
        facts.downloaded = {plan.models[0].source: Cached(complete=False, bytes=60 * 10**9, faults=[])}
        return list(resources.problems(plan.on(""), facts, builds=True)), list(
            resources.warnings(plan.on(""), facts)
        )

    return judge


@pytest.mark.parametrize("driver", ["580.95.05", "[N/A]"])
def test_a_sound_host_passes_in_silence(judge, driver):
    assert judge(driver=driver) == ([], [])


def test_every_problem_is_reported_at_once_with_its_fix(judge):
    has = {"glibc": "2.31", "memory_bytes": 4 * GIB, "shm_bytes": 64 * 2**20}
    problems, _ = judge(driver="570.86.10", nvcc="12.4", nodes=["ctl"], free=100 * 10**9, **has)
    expected = ["glibc is 2.31", "4 GiB of memory", "will take 120 GB, and 100 GB are free", "driver is 570"]
    expected += ["cannot compile for sm_120", "lacks /dev/nvidia-uvm", "/dev/shm has 64 MiB"]
    assert [part in problem.message for part, problem in zip(expected, problems, strict=True)] == [True] * 7
    assert all(problem.help for problem in problems)


@pytest.mark.parametrize(
    ("level", "hmm_is_off", "warns"), [("SYS", "N", True), ("SYS", "Y", False), ("PIX", "N", False)]
)
def test_hmm_is_named_only_where_peer_to_peer_is_forced(judge, tmp_path, level, hmm_is_off, warns):
    keys = {"env": {"CUDA_HOME": str(tmp_path), "NCCL_P2P_LEVEL": level}}
    _, said = judge(keys=keys, hmm_is_off=hmm_is_off)
    assert ["uvm_disable_hmm=1" in one for one in said] == [True] * warns


def test_weights_that_stay_in_ram_need_it(judge):
    keys = {"profile": "deepseek-v4.1-flash", "sglang": "1.0.1", "workers": [{"role": "both", "gpus": "0-3"}]}
    (problem,), _ = judge(keys=keys, memory_bytes=192 * GIB)
    assert "need 203.1 GiB, with the weights that stay in RAM" in problem.message


def test_a_missing_nvcc_is_a_problem(judge):
    ((problem,), _) = judge(nvcc=None)
    assert "there is no nvcc" in problem.message


@pytest.mark.parametrize(
    ("state", "warning"),
    [
        ({"iommu": "DMA-FQ"}, "the IOMMU translates for card 0, 1"),
        ({"acs": "+"}, "ACS is on at 1 PCIe ports"),
        ({"p2p": "CNS"}, "cards 0 and 1 have no peer-to-peer"),
        ({"nvcc": "12.8"}, "built for CUDA 13"),
        ({"memlock_bytes": 8 * 2**20}, "limited to 8,192 KiB"),
    ],
)
def test_what_may_work_is_only_a_warning(judge, state, warning):
    problems, (said,) = judge(**state)
    assert (problems, warning in said) == ([], True)


def test_one_machine_can_be_deployed_without_nftables(judge):
    assert judge(can_filter=False) == ([], [])


def test_two_machines_cannot(judge):
    workers = [
        {"role": "prefill", "gpus": "0-1"},
        {"role": "decode", "gpus": "0-1", "ssh": "b", "address": "10.0.0.2"},
    ]
    problems, _ = judge(can_filter=False, keys={"workers": workers, "address": "10.0.0.1"})
    assert any("nftables cannot run here" in one.message for one in problems)


def test_an_rdma_transfer_needs_locked_memory(judge):
    workers = [{"role": "prefill", "gpus": "0-1"}, {"role": "decode", "gpus": "2-3"}]
    keys = {"workers": workers, "args": {"disaggregation-transfer-backend": "mooncake"}}
    (problem,), _ = judge(memlock_bytes=65536, keys=keys)
    assert "lxc.prlimit.memlock" in problem.help


def test_missing_and_short_shards_are_named(tmp_path, host_file):
    header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, 1000]}}).encode()
    whole = struct.pack("<Q", len(header)) + header + bytes(1000)
    shards = {"whole": whole, "short": whole[:-1], "pointer": b"version git-lfs", "absent": None}
    index = {"weight_map": {name: f"{name}.safetensors" for name in shards}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    for name, content in shards.items():
        if content:
            (tmp_path / f"{name}.safetensors").write_bytes(content)
    plan = make_plan(host_file("kpro5", model=str(tmp_path)))
    (problem,) = weights.problems(Agent(Connection()).ask(weights.questions(plan.on(""))))
    assert problem.evidence.replace(f"{tmp_path}/", "").splitlines() == [
        "absent.safetensors: is missing",
        "pointer.safetensors: has no safetensors header in its 15 bytes (a Git LFS pointer?)",
        f"short.safetensors: has {len(whole) - 1:,} of {len(whole):,} bytes",
    ]
