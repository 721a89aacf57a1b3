"""Names the cause of a failed start from the worker's log, with the change that fixes it.

The signatures are messages in the source of SGLang, FlashInfer, torch, NCCL and mooncake.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from sglrig.agent.hooks.stages import CAPTURE, RANKS_WAIT, STALLED, Startup
from sglrig.base import hints
from sglrig.base.errors import Problem
from sglrig.plan.model import Service

_OUT_OF_MEMORY = r"CUDA out of memory|CUDA error: out of memory|OutOfMemoryError|CUDA_ERROR_OUT_OF_MEMORY"
_BEFORE_THE_POOL = ("import SGLang", "connect the cards", "load the weights")
_NO_PEER_TO_PEER = (
    "set NCCL_P2P_DISABLE: 1 under env, and disable-custom-all-reduce: true under args. "
    "To keep peer-to-peer, boot with iommu=pt and turn ACS off"
)


@dataclass(frozen=True)
class Cause:
    name: str
    signature: str
    summary: str
    fix: Callable[[Service], str] | str
    stages: tuple[str, ...] = ()  # in which the signature means this; none for any


def _fraction(worker: Service, change: float) -> str:
    typed = worker.flag("mem-fraction-static") or ""
    if not re.fullmatch(r"0?\.\d+", typed):
        return f"set mem-fraction-static: {0.9 if change > 0 else 0.75} under args"
    return f"set mem-fraction-static: {min(0.97, float(typed) + change):.2f} under args (it is {typed})"


# The first that matches is the cause: a later one is often only what followed from it.
CAUSES = (
    Cause(
        "driver",
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient"
        r"|compiled with an unsupported toolchain|unsupported display driver / cuda driver combination",
        "the NVIDIA driver is too old for CUDA 13, or for this toolkit",
        "install driver 580 or newer, in the container and on its hypervisor alike. "
        "If it is that new, set CUDA_HOME under env to a toolkit that is no newer than the driver",
    ),
    Cause(
        "no-card",
        r"No CUDA GPUs are available|No accelerator \(CUDA|CUDA unknown error|Found no NVIDIA driver",
        "the worker sees no card",
        "check gpus against `nvidia-smi`. For a container, run `nvidia-smi -L` and `nvidia-modprobe -u -c=0` "
        "on the hypervisor before it starts",
    ),
    Cause(
        "architecture",
        r"no kernel image is available|cudaErrorNoKernelImageForDevice|is not supported for the current GPU"
        r"|fp8e4nv not supported in this architecture|Backend requires SM|Unsupported (gpu )?architecture"
        r"|No supported CUDA architectures found|out of resource: shared memory",
        "a backend has no kernel for this card's architecture",
        "remove attention-backend and moe-runner-backend from args, or try attention-backend: triton. "
        "On sm_120, NVFP4 experts need moe-runner-backend: flashinfer_cutlass",
    ),
    Cause(
        "host-memory",
        r"killed by the OOM killer|result 'oom-kill'|died during initialization \(exit code: -9\)"
        r"|Killed signal terminated program|died due to signal 9|FAILED: \[code=137\]",
        "the host ran out of memory, and the kernel killed a process",
        "set MAX_JOBS: 1 under env, since each compiler takes up to 8 GiB, or give the host more memory",
    ),
    Cause(
        "compile",
        r"Ninja build failed|Failed to build JIT module|nvcc fatal|Could not find nvcc"
        r"|Failed to find C compiler",
        "a kernel did not compile",
        "set CUDA_HOME under env to a whole CUDA 13 toolkit that supports the host's g++ and glibc. "
        f"`{hints.command('preflight', 'HOST')}` tries it",
    ),
    Cause(
        "shared-memory",
        r"while creating shared memory segment|failed to extend /dev/shm|Fatal Python error: Bus error"
        r"|unable to (write to file|open shared memory object) </",
        "/dev/shm is too small",
        "run `mount -o remount,size=16G /dev/shm`, and put the same in /etc/fstab",
    ),
    Cause(
        "memlock",
        r"ibv_(reg_mr|create_cq|create_qp)\w* failed with error Cannot allocate memory"
        r"|Failed to register memory.*Cannot allocate memory",
        "locked memory is limited",
        "set NCCL_IB_DISABLE: 1 under env and disaggregation-transfer-backend: mooncake_tcp under args, "
        "or put `lxc.prlimit.memlock: unlimited` in the container's configuration",
    ),
    Cause(
        "busy-card",
        r"The memory capacity is unbalanced",
        "something else holds memory on one of the cards",
        "`nvidia-smi` names it: list its unit under replaces, or stop it",
    ),
    Cause(
        "kv-pool",
        r"leave no GPU memory for the KV cache|Not enough memory\. Please try to increase"
        r"|leaves no room for the full"
        r"|Not enough GPU memory for hybrid|state cache is too small to serve|Memory pool size is too small",
        "the weights leave no memory for the KV pool",
        lambda worker: (
            f"{_fraction(worker, 0.05)}, or lower max-running-requests, or list more cards under gpus"
        ),
    ),
    Cause(
        "load-memory",
        _OUT_OF_MEMORY,
        "the card ran out of memory while the weights loaded",
        "list more cards under gpus, or use a quantised checkpoint. No fraction changes this",
        _BEFORE_THE_POOL,
    ),
    Cause(
        "graph-memory",
        _OUT_OF_MEMORY,
        "the card ran out of memory at graph capture",
        lambda worker: f"{_fraction(worker, -0.05)}, or cuda-graph-max-bs-decode: 8",
        (CAPTURE,),
    ),
    Cause(
        "pool-too-large",
        _OUT_OF_MEMORY,
        "the KV pool leaves the card too little memory to work in",
        lambda worker: f"{_fraction(worker, -0.05)}, or lower chunked-prefill-size",
    ),
    Cause(
        "peer-to-peer",
        r"Watchdog caught collective operation timeout"
        rf"|peer access is not supported between these two devices|{STALLED} .*{RANKS_WAIT}",
        "the cards cannot exchange data peer to peer",
        _NO_PEER_TO_PEER,
    ),
    Cause(
        "kv-transfer",
        r"Could not fetch prefill parallel info|Failed to send kv chunk|Failed to get kvcache from prefill"
        r"|Decode instance could be dead|Transfer Engine initialization failed|timed out after .* in KVPoll",
        "the KV transfer between prefill and decode does not connect",
        "set disaggregation-transfer-backend: mooncake_tcp under args. Between hosts, check each address, "
        "and open each worker's block of 100 ports in any firewall",
    ),
    Cause(
        "stalled",
        STALLED,
        "the start stopped making progress, and its unit ended it",
        "check the disk or mount that holds the weights, and `dmesg` for the driver's Xid errors. "
        "If the start is only slow, raise SGLRIG_STALL_SECONDS under env (it is 600, and 0 waits for ever)",
    ),
)


def causes_in(log: str, worker: Service) -> list[Problem]:
    """Returns the cause that the log shows, or none."""
    for cause in CAUSES if worker.role != "router" else ():
        match = re.search(cause.signature, log)
        if match and (not cause.stages or _stage_at(log[: match.start()]) in cause.stages):
            line = log[log.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0].strip()
            fix = cause.fix(worker) if callable(cause.fix) else cause.fix
            return [Problem(f"cause [{cause.name}]: in {worker.name}, {cause.summary}", fix, line[:300])]
    return []


def _stage_at(log: str) -> str:
    start = Startup(ranks=1, heard=0)
    start.see(log, compiling=False, now=0)
    return start.stage
