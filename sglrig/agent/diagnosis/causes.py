"""The known causes of a failed start, each with the change that fixes it.

The signatures are messages in the source of SGLang, FlashInfer, DeepGEMM, torch, NCCL and mooncake.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from sglrig.agent.hooks.stages import CAPTURE, CONNECT, LOAD, RANKS_WAIT, STAGES, STALLED

_OUT_OF_MEMORY = (
    r"CUDA out of memory|CUDA error: out of memory|torch\.(cuda\.)?OutOfMemoryError|CUDA_ERROR_OUT_OF_MEMORY"
    r"|Cuda failure \d* ?'out of memory'|cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED"
)
_AMOUNT = r"(\d+(?:\.\d+)?) (GiB|MiB|KiB|bytes)"
_OTHERS_SHARE = 0.15  # of a card. NCCL, the graphs and the other ranks' contexts take less
_FREE_THE_CARD = "`nvidia-smi` names it: list its unit under replaces, or stop it"
_NO_PEER_TO_PEER = (
    "set NCCL_P2P_DISABLE: 1 under env, and disable-custom-all-reduce: true under args. "
    "To keep peer-to-peer, boot with iommu=pt and turn ACS off"
)


@dataclass(frozen=True)
class Cause:
    name: str
    signature: str
    summary: str
    fix: Callable[[str], str] | str  # a function gets the worker's mem-fraction-static, or ""
    stages: tuple[str, ...] = ()  # in which the signature means this; none for any
    holds_for: Callable[[str], bool] = bool  # a further test of the line
    command: str = ""  # of sglrig, for {command} in the fix


def _fraction(typed: str, change: float) -> str:
    if not re.fullmatch(r"0?\.\d+", typed):
        return f"set mem-fraction-static: {0.9 if change > 0 else 0.75} under args"
    return f"set mem-fraction-static: {min(0.97, float(typed) + change):.2f} under args (it is {typed})"


def _others_hold_much(line: str) -> bool:
    """Reads torch's own account of the card. Inside a container it calls the worker another process."""

    def gib(pattern: str) -> float:
        found = re.search(pattern.format(_AMOUNT), line)
        return (
            float(found[1]) / {"GiB": 1, "MiB": 2**10, "KiB": 2**20, "bytes": 2**30}[found[2]] if found else 0
        )

    own = gib("this process has {}") or gib("{} is allocated by PyTorch") + gib("{} is reserved by PyTorch")
    total = gib("total capaci?ty of {}")
    return bool(own) and total - gib("{} is free") - own > _OTHERS_SHARE * total > 0


# The first that matches is the cause: a later one is often only what followed from it.
CAUSES = (
    Cause(
        "flag",
        r"error: (unrecognized arguments|argument --|ambiguous option|the following arguments are required)",
        "SGLang refuses a flag, or its value",
        "correct it under args. Releases rename flags, and `{command}` checks them all",
        command="resolve",
    ),
    Cause(
        "disk",
        r"No space left on device|Disk quota exceeded|Not enough free disk space",
        "a disk is full",
        "free some space: `{command}` lists what takes it up",
        command="prune",
        holds_for=lambda line: not re.search(r"shm|shared memory|</torch_", line),
    ),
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
        r"No CUDA GPUs are available|No accelerator \(CUDA|CUDA unknown error|Found no NVIDIA driver"
        r"|invalid device ordinal|CUDA driver initialization failed|NVML_ERROR_DRIVER_NOT_LOADED"
        r"|libcuda\.so\.1: cannot open|Failed to initialize NVML",
        "the worker sees no card, or fewer than it needs",
        "check gpus against `nvidia-smi`. For a container, run `nvidia-smi -L` and `nvidia-modprobe -u -c=0` "
        "on the hypervisor before it starts",
    ),
    Cause(
        "compile",
        r"nvcc fatal *: Unsupported gpu architecture|(nvcc|ptxas) fatal *: Value 'sm_\w+' is not defined"
        r"|SM 12\.x requires CUDA",
        "the CUDA toolkit is older than the card",
        "install the CUDA 13 toolkit, and set CUDA_HOME under env to it",
    ),
    Cause(
        "architecture",
        r"no kernel image is available|cudaErrorNoKernelImageForDevice|is not supported for the current GPU"
        r"|fp8e4nv not supported in this architecture|Backend requires SM|Unsupported architecture"
        r"|No supported CUDA architectures found|out of resource: shared memory"
        r"|backends? (is|are) (only )?supported (on|for) \w+ GPUs|(?i:deep_?gemm).*Unknown recipe"
        r"|only supports? (SM|sm_?)\d"
        r"|requires (SM|sm_?|compute capability )\d|FlashAttention.* only support"
        r"|is only supported on (SM|sm_?|Blackwell|Hopper)",
        "a backend has no kernel for this card's architecture",
        "remove attention-backend and moe-runner-backend from args, or try attention-backend: triton. "
        "On sm_120, NVFP4 experts need moe-runner-backend: flashinfer_cutlass. "
        "If the line names DeepGEMM, set SGLANG_ENABLE_JIT_DEEPGEMM: 0 under env",
    ),
    Cause(
        "host-memory",
        r"killed by the OOM killer|result 'oom-kill'|died during initialization \(exit code: -9\)"
        r"|Killed signal terminated program|died due to signal 9|FAILED: \[code=137\]"
        r"|Out of memory: Killed process|\d+ Killed  |^Killed$"
        r"|DefaultCPUAllocator: (can't allocate|not enough) memory"
        r"|unable to mmap .*Cannot allocate memory|Exit code: -9",
        "the host ran out of memory, and the kernel killed a process",
        "set MAX_JOBS: 1 under env, since each compiler takes up to 8 GiB, or give the host more memory",
    ),
    Cause(
        "compile",
        r"Ninja build failed|Failed to build JIT module|nvcc fatal|Could not find nvcc"
        r"|Failed to find C compiler|CUDA_HOME environment variable is not set"
        r"|fatal error: \S+\.h(pp)?: No such file"
        r"|unsupported GNU version|No such file or directory: '\S*(nvcc|ninja)'",
        "a kernel did not compile",
        "set CUDA_HOME under env to a whole CUDA 13 toolkit that supports the host's g++ and glibc. "
        "`{command}` tries it",
        command="preflight",
    ),
    Cause(
        "weights",
        r"Fatal Python error: Bus error",
        "a weights file could not be read while it was mapped",
        "check `dmesg` and the disk or mount that holds the weights. If a file is short, download it again",
        (LOAD,),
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
        r"The memory capacity is unbalanced|CUDA-capable device\(s\) is/are busy or unavailable",
        "something else holds memory on one of the cards",
        _FREE_THE_CARD,
    ),
    Cause(
        "busy-card",
        _OUT_OF_MEMORY,
        "something else holds much of the card's memory",
        _FREE_THE_CARD,
        holds_for=_others_hold_much,
    ),
    Cause(
        "kv-pool",
        r"leave no GPU memory for the KV cache|Not enough memory\. Please try to increase"
        r"|leaves no room for the full"
        r"|Not enough GPU memory for hybrid|state cache is too small to serve|Memory pool size is too small",
        "the weights leave no memory for the KV pool",
        lambda fraction: (
            f"{_fraction(fraction, 0.05)}, or lower max-running-requests, or list more cards under gpus"
        ),
    ),
    Cause(
        "load-memory",
        _OUT_OF_MEMORY,
        "the card ran out of memory while the weights loaded",
        "list more cards under gpus, or use a quantised checkpoint. No fraction changes this",
        (CONNECT, LOAD),
    ),
    Cause(
        "graph-memory",
        _OUT_OF_MEMORY,
        "the card ran out of memory at graph capture",
        lambda fraction: f"{_fraction(fraction, -0.05)}, or cuda-graph-max-bs-decode: 8",
        (CAPTURE,),
    ),
    Cause(
        "pool-too-large",
        _OUT_OF_MEMORY,
        "the KV pool leaves the card too little memory to work in",
        lambda fraction: f"{_fraction(fraction, -0.05)}, or lower chunked-prefill-size",
        STAGES,
    ),
    Cause(
        "card-memory",
        _OUT_OF_MEMORY,
        "the card ran out of memory, and the log does not show at which stage",
        lambda fraction: (
            f"{_fraction(fraction, -0.05)}. If the weights were still loading, list more cards under gpus"
        ),
    ),
    Cause(
        "hub",
        r"GatedRepoError|RepositoryNotFoundError|RevisionNotFoundError|LocalEntryNotFoundError"
        r"|HFValidationError"
        r"|trying to access a gated repo|is not a local folder and is not a valid model"
        r"|couldn't connect to 'http"
        r"|Repo id must be in the form",
        "the model is neither a folder nor a repository that the hub gives",
        "check model: a folder needs its full path. For a gated repository, "
        "accept its terms and export HF_TOKEN",
    ),
    Cause(
        "weights",
        r"SafetensorError|Error while deserializing header|Cannot find any model weights"
        r"|No model weights found"
        r"|shard file\(s\) missing|No such file or directory.*\.safetensors|PytorchStreamReader failed",
        "a weights file is missing, or is cut short",
        "download the model again. A clone without git-lfs holds only pointers to the files",
    ),
    Cause(
        "model",
        r"but Transformers does not recognize this architecture|Model architectures .* are not supported"
        r"|has no SGLang implementation|has no SGlang implementation|Unknown quantization method",
        "this SGLang does not know the model, or its quantisation",
        "name a newer release under sglang",
    ),
    Cause(
        "remote-code",
        r"contains custom code which must be executed|trust_remote_code=True` to",
        "the model needs code from its own repository",
        "read that code, then set trust-remote-code: true under args",
    ),
    Cause(
        "quantization",
        r"Quantization method specified in the model config .* does not match",
        "the quantization flag disagrees with the checkpoint",
        "remove quantization from args",
    ),
    Cause(
        "tensor-parallel",
        r"is not divisible by (weight quantization block|\d)|must be divisible by (tp|tensor)"
        r"|not divisible by (tp|tensor)",
        "the model's layers do not divide among this many cards",
        "list another number of cards under gpus, such as 2 or 4. For a model with experts, "
        "try ep-size under args",
    ),
    Cause(
        "context",
        r"context_length \(\d+\) is greater than the derived context_length",
        "context-length is more than the model's own",
        "lower context-length under args, or remove it",
    ),
    Cause(
        "port",
        r"(?i:address already in use)|EADDRINUSE|port.* is (not available|used by a process already)",
        "another process holds one of its ports",
        "`ss -ltnp` names it: stop it, or list its unit under replaces, or move base_port",
    ),
    Cause(
        "permission",
        r"PermissionError: \[Errno 13\]|Read-only file system",
        "the worker may not read or write a file",
        "give it access to that path, or move the path: `{command}` checks them",
        command="preflight",
    ),
    Cause(
        "packages",
        r"undefined symbol: |ModuleNotFoundError: |ImportError: |cannot open shared object file"
        r"|is installed with version .* less than the minimum",
        "a package or a library is missing, or was built for another torch or CUDA",
        "install SGLang's own pins in a new environment, as a deploy does. "
        "If the host file has packages, check those",
    ),
    Cause(
        "custom-all-reduce",
        r"custom_all_reduce\w*\.cuh?\b",
        "SGLang's own all-reduce does not work between these cards",
        "set disable-custom-all-reduce: true under args",
    ),
    Cause(
        "slow-rank",
        r"other ranks that didn't finish loading",
        "one rank did not finish loading its weights in time",
        "check the disk that holds the weights, and in `dmesg` whether the host's memory ran out. "
        "A second start reads them from the page cache",
    ),
    Cause(
        "peer-to-peer",
        r"Watchdog caught collective operation timeout"
        r"|NCCL error.*unhandled (system|cuda) error"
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
        "kernel-fault",
        r"an illegal (memory access|instruction) was encountered|device-side assert triggered"
        r"|misaligned address"
        r"|unspecified launch failure|uncorrectable ECC error",
        "a kernel faulted on the card",
        "look for Xid errors in `dmesg`. Then try attention-backend: triton under args, "
        "and turn speculation off",
    ),
    Cause(
        "stalled",
        r"[Ww]atchdog timeout",
        "a forward pass did not end, and SGLang's watchdog stopped the worker",
        "if a kernel was still compiling, raise watchdog-timeout under args. Otherwise " + _NO_PEER_TO_PEER,
    ),
    Cause(
        "stalled",
        STALLED,
        "the start stopped making progress, and its unit ended it",
        "check the disk or mount that holds the weights, and `dmesg` for the driver's Xid errors. "
        "If the start is only slow, raise SGLRIG_STALL_SECONDS under env (it is 600, and 0 waits for ever)",
    ),
)
