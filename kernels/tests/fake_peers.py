"""FlashInfer and FlashMLA on the fake card. The reference takes the place of their kernels.

FlashInfer's own C++ checks each tensor and plans the launch. FlashMLA's checks are in the
same binary as its kernels, so only its Python and its operator's schema run.
"""

import ctypes
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch

from sglrig_kernels import reference
from sglrig_kernels.calls import attention_call
from sglrig_kernels.cuda.build import find_nvcc

_CPU_IS_THE_CARD = """
#include <cuda_runtime.h>
#include <dlpack/dlpack.h>
#define kDLCUDA kDLCPU
#define cudaGetDevice(number) (*(number) = 0, cudaSuccess)
#define cudaSetDevice(number) cudaSuccess
"""
_NO_KERNELS = """
#include "attention_binding.cu"
namespace flashinfer::sparse_mla_sm120 {
#define LAUNCH(name) name(const execution::AttentionParams&, const execution::ExecutionPlan&, cudaStream_t)
cudaError_t LAUNCH(dispatch_decode) { return cudaSuccess; }
cudaError_t LAUNCH(dispatch_dsv32) { return cudaErrorInvalidValue; }
PrefillLaunchResult LAUNCH(dispatch_prefill) { return true; }
void SparseMlaSm120PagedAttention(TensorView, TensorView, TensorView, TensorView, TensorView, double,
    int64_t, int64_t, Optional<TensorView>, Optional<TensorView>, Optional<TensorView>, Optional<TensorView>,
    Optional<TensorView>, bool) {}
}
"""


def _attend(out, q, cache, indices, scale, lengths, sink, extra, extra_indices, extra_lengths):
    def with_one_token(tensor, dims):
        return tensor if tensor is None or tensor.dim() == dims else tensor[:, None]

    call = attention_call(
        q=with_one_token(q, 4),
        k_cache=cache,
        indices=with_one_token(indices, 3),
        softmax_scale=scale,
        topk_length=lengths,
        attn_sink=sink,
        extra_k_cache=extra,
        extra_indices_in_kvcache=with_one_token(extra_indices, 3),
        extra_topk_length=extra_lengths,
    )
    out.copy_(reference.attend(call)[0].view_as(out))


def flashinfer_without_kernels(folder):
    """Builds the host's side of FlashInfer's module."""
    import tvm_ffi

    data, ffi = Path(find_spec("flashinfer").origin).with_name("data"), Path(tvm_ffi.__file__).parent
    sources = data / "csrc/sparse_mla_sm120"
    (folder / "card.h").write_text(_CPU_IS_THE_CARD)
    (folder / "binding.cu").write_text(_NO_KERNELS)
    includes = [sources, ffi / "include", *(data / one for one in ("include", "cccl/libcudacxx/include"))]
    nvcc = [find_nvcc(), "-arch=sm_120a", "-Xcompiler=-fPIC"]
    flags = ["-std=c++17", "-w", "-c", "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK", "-include", "card.h"]
    flags += [f"-I{one}" for one in includes]
    with ThreadPoolExecutor() as pool:
        build = partial(subprocess.check_call, cwd=folder)
        list(
            pool.map(
                build, ([*nvcc, *flags, one] for one in ("binding.cu", sources / "attention_resolve.cu"))
            )
        )
    libraries = [f"-L{ffi / 'lib'}", f"-L{nvcc[0].parents[1] / 'lib'}", "-ltvm_ffi"]
    build([*nvcc, "-shared", "binding.o", "attention_resolve.o", *libraries, "-o", "module.so"])
    return tvm_ffi.load_module(str(folder / "module.so"))


class _FlashInferModule:
    def __init__(self, card, real):
        self.card, self.real, self.plans = card, real, []

    def __getattr__(self, name):
        def call(*words):
            with torch._C.DisableTorchFunction():
                return getattr(self.real, name)(*words)

        return call

    def execute_attention(self, plan, q, cache, indices, mid, mid_lse, out, lse, *rest):
        self.__getattr__("execute_attention")(plan, q, cache, indices, mid, mid_lse, out, lse, *rest)
        self.plans.append(dict(plan.inspect()))
        self.card.launch(partial(_attend, out, q, cache, indices, *rest[:-1]))


@contextmanager
def flashinfer_on(card, host_side):
    from flashinfer.mla._sparse_mla_sm120 import _execution

    module = _FlashInferModule(card, host_side)
    _execution.get_sparse_mla_sm120_module.cache_clear()
    with patch.object(_execution, "gen_sparse_mla_sm120_module") as generate:
        generate().build_and_load.return_value = module
        yield module


def import_flash_mla():
    """Its libraries ask for the driver's, and use nothing of it until they launch."""
    if "flash_mla" not in sys.modules:
        with tempfile.NamedTemporaryFile(suffix=".so") as empty:
            subprocess.check_call(
                ["g++", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "/dev/null", "-o", empty.name]
            )
            ctypes.CDLL(empty.name)
    import flash_mla

    return flash_mla


@contextmanager
def flash_mla_on(card):
    def decode(
        q,
        cache,
        indices,
        lengths,
        sink,
        schedule,
        splits,
        extra,
        extra_indices,
        extra_lengths,
        d_v,
        scale,
        *_,
    ):
        assert (q.shape[2], d_v) in ((64, 512), (128, 512))
        assert all(one is None or one.is_contiguous() for one in (lengths, sink, extra_lengths))
        assert all(one is None or one.shape[-1] % 64 == 0 for one in (indices, extra_indices))
        out = torch.empty_like(q)
        card.launch(
            partial(
                _attend, out, q, cache, indices, scale, lengths, sink, extra, extra_indices, extra_lengths
            )
        )
        return (
            out,
            q.new_empty(len(q), q.shape[2], 1, dtype=torch.float32),
            indices.new_empty(1, 8),
            indices.new_empty(2),
        )

    def checked(*words):
        torch._C._check_schema_allow_fake_script_object(real.default._schema, *words)
        return decode(*words)

    real = torch.ops.flash_mla_legacy.sparse_decode_fwd
    with patch.object(torch.ops.flash_mla_legacy, "sparse_decode_fwd", checked):
        yield
