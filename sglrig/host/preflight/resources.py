"""Judges a host's software, memory and disk against a plan, and the paths between its cards."""

import re
from collections import Counter
from collections.abc import Iterator

from sglrig.agent import layout
from sglrig.agent.probe import resources as probe
from sglrig.agent.probe.facts import Facts
from sglrig.base.errors import Problem
from sglrig.host.preflight import weights
from sglrig.host.remote.agent import Questions, question
from sglrig.plan import hub
from sglrig.plan.model import GIB, LOOPBACK, Machine

GLIBC, DRIVER, CUDA = (2, 34), (580,), (13, 0)  # the locked wheels are built for CUDA 13
NVCC_FOR_SM120 = (12, 8)
RUNTIME_BYTES = 12 * 10**9
RANK_MEMORY = 3.5 * GIB  # the least that one worker was seen to use, on the CPU
SHM_BYTES = GIB
_OVER_TCP = "mooncake_tcp"


def questions(machine: Machine) -> Questions:
    of_the_proxy = [] if machine.name else machine.plan.router.proxy.addresses
    addresses = sorted({worker.address for worker in machine.workers} | {*of_the_proxy} - {LOOPBACK})
    asked = question(probe.capacity, [str(layout.RUNTIMES), hub.hub_cache(machine.workers)], addresses)
    if machine.cards:
        asked |= question(probe.cuda, _cuda_home(machine), machine.cards)
    return asked


def problems(machine: Machine, facts: Facts, builds: bool) -> Iterator[Problem]:
    has = facts.capacity
    if has.glibc and _version(has.glibc) < GLIBC:
        yield Problem(
            f"glibc is {has.glibc}, and SGLang's wheels need 2.34", "use Debian 12, Ubuntu 22.04 or newer"
        )
    ranks = sum(max(1, len(worker.gpus)) for worker in machine.workers)
    weights_in_ram = sum(machine.plan.model_of(worker).weights_in_ram_gb for worker in machine.workers) * 1e9
    if has.memory_bytes < (needed := ranks * RANK_MEMORY + weights_in_ram):
        yield Problem(
            f"the host has {has.memory_bytes / GIB:.0f} GiB of memory, "
            f"and its {ranks} ranks need {round(needed / GIB, 1):g} GiB"
            + (", with the weights that stay in RAM" if weights_in_ram else ""),
            "add memory; for a Proxmox container, `pct set ID --memory MIB`",
        )
    for address in has.foreign_addresses:
        yield Problem(
            f"the host has no address {address}",
            f"correct it in {machine.plan.file}; `ip address` lists them",
        )
    if not has.can_filter and any(worker.address != LOOPBACK for worker in machine.workers):
        yield Problem(
            "nftables cannot run here, so the workers' ports would be open to the whole network",
            "give its container CAP_NET_ADMIN, or put all the workers on one machine",
        )
    yield from _disk(machine, facts, builds)
    if machine.cards:
        yield from _cuda(machine, facts)


def _disk(machine: Machine, facts: Facts, builds: bool) -> Iterator[Problem]:
    wanted = {str(layout.RUNTIMES): RUNTIME_BYTES if builds else 0}
    sizes = {model.source: int(model.weights_gb * 1e9) for model in machine.plan.models}
    if absent := [source for source in weights.absent(facts) if hub.parts(source)[0] in sizes]:
        wanted[hub.hub_cache(machine.workers)] = sum(
            max(0, sizes[hub.parts(one)[0]] - facts.downloaded[one].bytes) for one in absent
        )
    disks, by_device = facts.capacity.disks, Counter[int]()
    for path, size in wanted.items():
        by_device[disks[path].device] += size
    for device, size in by_device.items():
        paths = [path for path in wanted if disks[path].device == device and wanted[path]]
        if paths and size > (free := disks[paths[0]].free_bytes):
            yield Problem(
                f"{' and '.join(paths)} will take {size / 1e9:.0f} GB, and {free / 1e9:.0f} GB are free",
                f"free some space, or mount a larger disk at {layout.ROOT} or {layout.HOME}",
            )


def _cuda(machine: Machine, facts: Facts) -> Iterator[Problem]:
    cuda, has, home = facts.cuda, facts.capacity, _cuda_home(machine)
    if cuda.driver and _version(cuda.driver) < DRIVER:
        yield Problem(
            f"the driver is {cuda.driver}, and CUDA 13 needs 580",
            "upgrade it; a container needs the same version as its hypervisor",
        )
    if not cuda.nvcc or (machine.plan.card.sm >= 100 and _version(cuda.nvcc) < NVCC_FOR_SM120):
        yield Problem(
            f"nvcc {cuda.nvcc} cannot compile for sm_{machine.plan.card.sm}"
            if cuda.nvcc
            else f"there is no nvcc in {home}/bin",
            "SGLang compiles kernels as it runs: install cuda-toolkit-13-0, or set CUDA_HOME under env",
        )
    # On bare metal the units make them.
    if cuda.in_container and cuda.missing_nodes:
        yield Problem(
            f"this container lacks {', '.join(cuda.missing_nodes)}",
            "on the hypervisor run `nvidia-modprobe -u -c=0` at boot, and pass each node on: "
            "`pct set ID --devN /dev/nvidia-uvm,mode=0666`",
        )
    if has.shm_bytes < SHM_BYTES:
        yield Problem(
            f"/dev/shm has {has.shm_bytes // 2**20} MiB, and NCCL and SGLang need 1 GiB",
            "`mount -o remount,size=16G /dev/shm`, and the same in /etc/fstab",
        )
    if has.memlock_bytes is not None and _pins_its_cache(machine):
        yield Problem(_memlock(has.memlock_bytes), f"{_UNLOCK}, or transfer with {_OVER_TCP}")


def warnings(machine: Machine, facts: Facts) -> Iterator[str]:
    cuda, has = facts.cuda, facts.capacity
    if not machine.cards:
        return
    if cuda.nvcc and _version(cuda.nvcc)[0] != CUDA[0]:
        yield f"nvcc is {cuda.nvcc}, and the runtime is built for CUDA 13: install cuda-toolkit-13-0"
    if has.memlock_bytes is not None and not _pins_its_cache(machine):
        yield f"{_memlock(has.memlock_bytes)}: {_UNLOCK}"
    if len(machine.cards) < 2:
        return
    if cuda.translated:
        yield (
            f"the IOMMU translates for card {', '.join(map(str, cuda.translated))}, "
            "under which NCCL is reported to hang: boot with iommu=pt"
        )
    if cuda.uses_hmm and any(one.gpus[1:] and _forces_peer_to_peer(one.env) for one in machine.workers):
        yield (
            "NCCL_P2P_LEVEL forces peer-to-peer, under which NCCL is reported to hang unless nvidia_uvm has "
            "uvm_disable_hmm=1: put `options nvidia_uvm uvm_disable_hmm=1` in /etc/modprobe.d/uvm.conf"
            f"{' on the hypervisor' if cuda.in_container else ''}, and reboot"
        )
    if cuda.acs_bridges:
        yield (
            f"ACS is on at {len(cuda.acs_bridges)} PCIe ports, and sends peer traffic through the CPU: "
            "turn it off in the firmware, unless virtual machines need it"
        )
    together = [
        pair for pair in cuda.no_peer_access if any({*pair} <= {*one.gpus} for one in machine.workers)
    ]
    if together:
        yield (
            f"cards {together[0][0]} and {together[0][1]} have no peer-to-peer access: if NCCL hangs, set "
            "NCCL_P2P_DISABLE: 1 under env, and disable-custom-all-reduce: true under args"
        )


_UNLOCK = "for a container, put `lxc.prlimit.memlock: unlimited` in its configuration"


def _forces_peer_to_peer(env: dict[str, str]) -> bool:
    """Whether NCCL is told to go through the CPU's own PCIe bridges."""
    return (
        env.get("NCCL_P2P_LEVEL", "").upper() in ("PHB", "SYS", "3", "4", "5")
        and env.get("NCCL_P2P_DISABLE") != "1"
    )


def _memlock(limit: int) -> str:
    return f"locked memory is limited to {limit // 2**10:,} KiB, and no unit can raise that"


def _pins_its_cache(machine: Machine) -> bool:
    """Whether a worker transfers by RDMA, which registers its buffers."""
    return any(
        one.role != "both" and one.flag("disaggregation-transfer-backend") != _OVER_TCP
        for one in machine.workers
    )


def _cuda_home(machine: Machine) -> str:
    return machine.workers[0].env["CUDA_HOME"]


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
