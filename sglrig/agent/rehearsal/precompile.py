"""Compiles the large modules that a worker would otherwise compile as it starts.

It runs at the end of a rehearsal, where FlashInfer sees the architecture and the variables that it will
see in the worker. Other compile commands would make the worker build each module again.
"""

import os
import pkgutil
from dataclasses import dataclass
from typing import Any

from sglrig.agent.system import Json

_CUTLASS_MOE = ("flashinfer_cutlass", "flashinfer_mxfp4")


@dataclass(frozen=True)
class Module:
    title: str
    generator: str  # FlashInfer's function that returns its JitSpec
    arguments: tuple[Any, ...] = ()

    def spec(self) -> Any:
        return pkgutil.resolve_name(f"flashinfer.{self.generator}")(*self.arguments)


def modules_for(sm: int, result: Json, runner: Any) -> list[Module]:
    """Returns the FlashInfer modules that follow from the resolved settings."""
    import torch

    settings, found = result["settings"], []
    attention = {settings[f"{phase}attention_backend"] for phase in ("", "prefill_", "decode_")}
    if settings["sampling_backend"] == "flashinfer":
        found.append(Module("sampling", "jit.sampling:gen_sampling_module"))
    if "flashinfer" in attention and not runner.use_mla_backend and sm != 90:  # Hopper has another kernel
        dtype, size = runner.dtype, runner.model_config.head_dim
        # The last four: no positional encoding, sliding window, soft cap or FP16 reduction.
        shape = ("fa2", dtype, runner.kv_cache_dtype, dtype, torch.int32, size, size, 0, False, False, False)
        found.append(Module("attention", "prefill:_gen_batch_prefill_primary_module", shape))
    if sm == 120 and "dsv4" in attention:
        found.append(Module("sparse MLA", "jit.mla:gen_sparse_mla_sm120_module"))
    if sm == 120 and settings["moe_runner_backend"] in _CUTLASS_MOE:
        quantiser = "quantization.fp4_quantization:gen_fp4_quantization_sm120f_module"
        found.append(Module("FP4 quantisation", quantiser))
        has_mxfp4_draft = "Mxfp4FlashinferCutlassMoEMethod" in result.get("quant_methods", ())
        if settings["moe_runner_backend"] == "flashinfer_mxfp4" or has_mxfp4_draft:
            found.append(
                Module("MXFP8 quantisation", "jit.fp8_quantization:gen_mxfp8_quantization_sm100_module")
            )
        found.append(Module("fused MoE", "jit.fused_moe:gen_cutlass_fused_moe_sm120_module"))
    return found


def build(modules: list[Module], sm: int) -> int:
    """Compiles the modules.

    ninja skips what is up to date, so a second run costs seconds, and one that was stopped goes on.
    """
    for module in modules:
        try:
            spec = module.spec()
        except (ImportError, AttributeError, TypeError) as error:
            print(f"This FlashInfer is left to compile {module.title} at the start: {error}", flush=True)
            continue
        jobs = os.environ.get("MAX_JOBS")
        print(f"Compiling {module.title}: {len(spec.sources)} files, {jobs} at a time", flush=True)
        if not spec.is_aot:
            try:
                spec.build(need_lock=True)
            except RuntimeError as error:
                print(*[line for line in str(error).splitlines() if _is_an_error(line)][:6], sep="\n")
                return 1
    if os.environ.get("SGLRIG_KERNELS") in ("auto", "cuda"):
        from sglrig_kernels.cuda.build import BuildFailed, built
        from sglrig_kernels.variants import VARIANTS

        try:
            for variant in (one for one in VARIANTS.values() if one.backend == "cuda"):
                built(sm, variant)  # the tuner tries each, while the workers are stopped
        except BuildFailed as error:  # the tuning and the check of the hooks decide what follows from that
            print(error, flush=True)
    return 0


def _is_an_error(line: str) -> bool:
    return any(word in line for word in ("error:", "error ", "fatal", "Killed", "cannot find", "not found"))
