import json
import re
import subprocess
import sys
import tracemalloc
from itertools import chain, repeat

import pytest

from sglrig.agent.diagnosis.causes import CAUSES
from sglrig.agent.diagnosis.log import BLOCK, LogDiagnosis
from sglrig.agent.hooks.stages import STALLED, Startup
from sglrig.plan import make_plan
from sglrig.verify.failed_starts import causes_in, diagnose
from tests.support.cli import sglrig

WORKER = make_plan("kpro5").workers[0]
CONNECTING = "[TP0] Init parallel begin.\n[TP0] sglang is using nccl==2.30.7\n"
LOADING = CONNECTING + "[TP0] Init parallel ends. elapsed=2 s\n[TP0] Load weight begin. avail mem=46 GB\n"
LOADED = LOADING + "[TP0] Load weight end. elapsed=40 s\n"
CAPTURING = LOADED + "[TP0] Memory pool end.\n[TP0] Capture target verify CUDA graph begin. backend=full\n"
SERVING = CAPTURING + "INFO:     Uvicorn running on http://127.0.0.1:20100\n"
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 170.00 MiB.\n"
AFTERMATH = "Received sigquit from a child process. It usually means the child failed.\n" * 50

STARTING = "server_args=ServerArgs(mem_fraction_static=0.7, error='CUDA out of memory')\n"
READY = SERVING + "The server is fired up and ready to roll!\n"
CRASH = "[TP0] Scheduler hit an exception: Traceback (most recent call last):\n"
CARD = "CUDA out of memory. GPU 0 has a total capacity of 47.40 GiB of which 61.00 MiB is free. "
AUTOTUNING = (
    "E torch/_inductor/select_algorithm.py:2691] Runtime error during autotuning:\n"
    "No valid triton configs. OutOfMemoryError: out of resource: triton_mm Required: 131072\n"
)

FAILURES = [
    (NO_MEMORY, "card-memory", "mem-fraction-static: 0.80"),
    (
        LOADING + CARD + "Process 42 has 38.1 GiB memory in use. Also, this process has 9.2 GiB",
        "busy-card",
        "replaces",
    ),
    (
        LOADING + CARD + "Process 42 has 47.3 GiB memory in use. 45.1 GiB is allocated by PyTorch",
        "load-memory",
        "cards",
    ),
    (CAPTURING + AUTOTUNING + "Could not fetch prefill parallel info", "kv-transfer", "mooncake_tcp"),
    (
        CAPTURING + "Ninja build failed.\nnvcc fatal   : Unsupported gpu architecture 'compute_120f'",
        "compile",
        "13",
    ),
    (
        LOADED + "AssertionError: Only {'triton'} backends are supported on Blackwell GPUs",
        "architecture",
        "backend",
    ),
    (
        CAPTURING + "RuntimeError: Assertion error (deepgemm/layout.hpp:60): Unknown recipe",
        "architecture",
        "DEEPGEMM",
    ),
    (
        CAPTURING + "Runtime check failed at custom_all_reduce.cuh:41: CUDA error",
        "custom-all-reduce",
        "disable-custom",
    ),
    (LOADING + "Fatal Python error: Bus error", "weights", "dmesg"),
    (CONNECTING + "Fatal Python error: Bus error", "shared-memory", "remount"),
    (LOADED + "ValueError: but there are other ranks that didn't finish loading", "slow-rank", "disk"),
    ("sglang serve: error: unrecognized arguments: --cuda-graph-max-bs 8", "flag", "resolve"),
    (LOADING + "OSError: [Errno 28] No space left on device", "disk", "prune"),
    ("huggingface_hub.errors.GatedRepoError: 401 Client Error.", "hub", "HF_TOKEN"),
    (LOADING + "SafetensorError: Error while deserializing header: HeaderTooLarge", "weights", "git-lfs"),
    (
        "ValueError: It has model type `x` but Transformers does not recognize this architecture.",
        "model",
        "newer",
    ),
    (
        "ValueError: The repository a/b contains custom code which must be executed",
        "remote-code",
        "trust-remote-code",
    ),
    (
        "ValueError: Quantization method specified in the model config (fp8) does not match",
        "quantization",
        "remove",
    ),
    (LOADING + "AssertionError: 17408 is not divisible by 3", "tensor-parallel", "gpus"),
    (
        "ValueError: context_length (9) is greater than the derived context_length (8)",
        "context",
        "context-length",
    ),
    (
        CAPTURING + "ERROR: [Errno 98] error while attempting to bind: address already in use",
        "port",
        "ss -ltnp",
    ),
    ("PermissionError: [Errno 13] Permission denied: '/root/.cache'", "permission", "preflight"),
    ("ImportError: common_ops.abi3.so: undefined symbol: _ZN3c10", "packages", "pins"),
    (READY + CRASH + "CUDA error: an illegal memory access was encountered", "kernel-fault", "Xid"),
    (SERVING + "Scheduler watchdog timeout (self.watchdog_timeout=300)", "stalled", "watchdog-timeout"),
    (
        LOADING + "./run.sh: line 3:  4242 Killed                  python3 -m sglang.launch_server",
        "host-memory",
        "MAX_JOBS",
    ),
    (LOADING + NO_MEMORY, "load-memory", "more cards"),
    (LOADED + NO_MEMORY, "pool-too-large", "mem-fraction-static: 0.80"),
    (CAPTURING + NO_MEMORY, "graph-memory", "mem-fraction-static: 0.80"),
    ("Exception: Capture cuda graph failed: CUDA out of memory.", "graph-memory", "cuda-graph-max-bs-decode"),
    (LOADED + "ValueError: Loaded weights leave no GPU memory for the KV cache", "kv-pool", "static: 0.90"),
    (
        CAPTURING + "Capture cuda graph failed: CUDA error: no kernel image is available for execution",
        "architecture",
        "attention-backend",
    ),
    (CAPTURING + "Capture cuda graph failed: Ninja build failed. Ninja output:", "compile", "CUDA_HOME"),
    (CAPTURING + "Ninja build failed.\nFAILED: [code=137] a.cuda.o", "host-memory", "MAX_JOBS: 1"),
    ("RuntimeError: The NVIDIA driver on your system is too old (found version 12040).", "driver", "580"),
    ("RuntimeError: No CUDA GPUs are available", "no-card", "nvidia-smi"),
    (CONNECTING + "Error while creating shared memory segment /dev/shm/nccl-a", "shared-memory", "remount"),
    (CONNECTING + "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", "memlock", "prlimit"),
    (CONNECTING + "RuntimeError: The memory capacity is unbalanced.", "busy-card", "replaces"),
    (
        SERVING + "Watchdog caught collective operation timeout: WorkNCCL",
        "peer-to-peer",
        "NCCL_P2P_DISABLE: 1",
    ),
    (SERVING + "Could not fetch prefill parallel info from bootstrap_addr", "kv-transfer", "mooncake_tcp"),
    (LOADING + f"{STALLED} at 'load the weights': it has read nothing", "stalled", "SGLRIG_STALL_SECONDS"),
]


@pytest.mark.parametrize(("log", "cause", "fix"), FAILURES, ids=[cause for _, cause, _ in FAILURES])
def test_a_failure_gets_its_cause_its_line_and_its_fix(log, cause, fix):
    (problem,) = causes_in(f"{log}\n{AFTERMATH}", WORKER)
    assert f"[{cause}]" in problem.message
    assert problem.evidence == log.splitlines()[-1]
    assert fix in problem.help


def test_every_cause_has_a_case():
    assert {cause.name for cause in CAUSES} == {cause for _, cause, _ in FAILURES}


def test_a_log_that_shows_no_known_cause_gets_no_guess():
    assert causes_in(SERVING + "KeyError: 'x'\n" + AFTERMATH, WORKER) == []


@pytest.mark.parametrize(
    "log",
    [
        "",
        STARTING + CAPTURING + AUTOTUNING,
        STARTING + "Ignore import error when loading a model: ImportError: no such name\n" + LOADING,
        STARTING + LOADING + "ModuleNotFoundError: No module named 'optional'\n" + READY,
        READY + "Traceback (most recent call last):\nValueError: The input is longer than the context\n",
        READY + "Failed to get kvcache from prefill instance\nDecode batch, #running-req: 1\n",
        STARTING + LOADING + CRASH + NO_MEMORY + AFTERMATH + STARTING + READY,
    ],
)
def test_a_healthy_log_has_no_cause(log):
    assert diagnose([log]) == LogDiagnosis([], None)


@pytest.mark.parametrize(
    "after", ["", STARTING + LOADING, "[TP1] Capture cuda graph begin\nDecode batch, 1\n"]
)
def test_a_crash_is_not_hidden_by_the_next_start_or_by_another_rank(after):
    (found,) = diagnose([STARTING + LOADED + CRASH + NO_MEMORY + after]).causes
    assert (found.cause, "0.65 under args (it is 0.7)" in found.fix) == ("pool-too-large", True)


@pytest.mark.parametrize("filler", ["Prefill batch, #new-seq: 1\n", "x"], ids=["lines", "one line"])
def test_a_long_log_takes_the_memory_of_a_few_blocks(filler):
    failure = "\n" + LOADING + CRASH + NO_MEMORY
    blocks = repeat(filler * (BLOCK // len(filler)), 24)
    tracemalloc.start()
    found = diagnose(chain([failure[:-40], failure[-40:]], blocks))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.causes[0].cause, peak < 16 * BLOCK) == ("load-memory", True)


def test_the_command_reads_a_file_or_stdin(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"\xff\r\n" + (CAPTURING + NO_MEMORY).replace("\n", "\r\n").encode())
    (cause,) = json.loads(sglrig("diagnose", str(log), "--host", "kpro5", "--json", expect=1))["causes"]
    assert (cause["cause"], "(it is 0.85)" in cause["fix"]) == ("graph-memory", True)
    unknown = SERVING + CRASH + "KeyError: '\x1b[2J'\nEOFError\n" + AFTERMATH
    ran = subprocess.run(
        [sys.executable, "-m", "sglrig", "diagnose"], input=unknown, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (1, "  | KeyError: '\\x1b[2J'")
    log.write_text(READY)
    assert "no failed start" in sglrig("diagnose", str(log))
    assert "cannot read" in sglrig("diagnose", str(tmp_path / "absent"), expect=2)


@pytest.mark.slow
def test_sglang_still_prints_the_lines_that_the_stages_and_causes_rest_on(runtime):
    (site,) = runtime.glob("lib/*/site-packages")
    folders = ("sglang/srt", "sglang/kernels/jit", "flashinfer/jit")
    source = "".join(path.read_text() for folder in folders for path in (site / folder).rglob("*.py"))
    lines = ["Init parallel begin", "Init parallel ends", "Load weight begin", "Load weight end"]
    lines += ["Running FlashInfer autotune", "CUDA graph begin", "Capture cuda graph failed"]
    assert [line for line in lines if line not in source] == []
    ours = {"no-card", "architecture", "compile", "busy-card", "kv-pool", "kv-transfer"}
    assert {cause.name for cause in CAUSES if re.search(cause.signature, source)} >= ours


def seen(log, ranks=2, compiling=False):
    start = Startup(ranks, heard=0)
    start.see(log, compiling, now=0)
    return start


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        ("", "import SGLang"),
        (CONNECTING, "connect the cards"),
        (LOADING + "Multi-thread loading shards:  40% Completed | 6/15", "load the weights, 40%"),
        (LOADED + "[TP0] Load weight begin.", "load the weights"),
        (CAPTURING, "graph capture"),
        (SERVING, "warm up"),
    ],
)
def test_a_start_shows_its_stage(log, shown):
    assert str(seen(log)) == shown


def test_a_stage_outlasts_its_first_line_and_shows_a_compiler():
    start = seen(CAPTURING)
    start.see("something else", compiling=True, now=1)
    assert str(start) == "compile, during graph capture"


def test_ranks_that_never_connect_hang_after_five_minutes():
    start = seen(CONNECTING)
    assert (start.hangs(now=290), start.hangs(now=310)) == (False, True)
    assert "NCCL_P2P_DISABLE" in causes_in(f"{STALLED} at a stage: {start.stall(now=310)}", WORKER)[0].help


def test_a_slow_disk_a_long_compile_and_a_lone_card_are_no_hang():
    compiling = seen(CAPTURING)
    compiling.see(CAPTURING, compiling=True, now=7000)
    assert not any(start.hangs(now=7200) for start in (seen(LOADING), compiling, seen(CAPTURING, ranks=1)))


@pytest.mark.parametrize(
    ("cores", "bytes_per_second", "ends_after"),
    [
        pytest.param(0.02, 500, 610, id="idle"),
        pytest.param(1, 0, 3610, id="spinning"),
        pytest.param(0, 2**20, None, id="a slow disk"),
    ],
)
def test_a_silent_start_is_ended_unless_it_reads(cores, bytes_per_second, ends_after):
    start = seen(LOADING)

    def stalls(now):
        start.use(cores * now, bytes_per_second * now, now)
        return start.stall(now)

    assert next(filter(stalls, range(10, 20_000, 10)), None) == ends_after
