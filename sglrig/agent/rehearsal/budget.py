"""Has SGLang build the first rank's model on torch's meta device, and size its pools for the fake card.

A meta tensor has a shape and no memory, so the weights are counted and never read.
"""

from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt import runtime_context
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import bootstrap, parallel_state
from sglang.srt.layers import deep_gemm_wrapper
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_executor.model_runner_components import load_model_utils
from sglang.srt.model_loader import loader
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from torch.testing._internal.distributed.fake_pg import FakeStore

from sglrig.agent.rehearsal import drafts
from sglrig.agent.rehearsal.card import CONTEXT_BYTES, FakeCard
from sglrig.agent.rehearsal.redirection import Redirection
from sglrig.agent.system import Json

GIB = 2**30
_PLACEHOLDERS = ("_blockscale_swizzled",)  # once NVFP4 weights have loaded, these are aliases of their scales


def size_pools(server_args: Any, config: Any, card: FakeCard, result: Json) -> Any:
    """Fills in the result, and returns SGLang's ModelRunner."""
    methods: set[str] = set()
    replace_what_needs_a_card(card, methods)
    if getattr(config.hf_text_config, "engram_layer_ids", None):
        _keep_engram_tables_out_of_memory(card)
    fraction, spec = runtime_context.get_schedule().mem_fraction_static, runtime_context.get_spec()
    shared = {"mem_fraction_static": fraction, "gpu_id": 0, "nccl_port": 0, "server_args": server_args}
    with Redirection("meta"):
        bootstrap._init_parallel_groups(
            backend="fake", dist_init_method="", server_args=server_args, gpu_id=0
        )
        bootstrap.init_layer_runtime(model_config=config)
        algorithm = SpeculativeAlgorithm.from_string(spec.speculative_algorithm)
        scheduler = SimpleNamespace(model_config=config, server_args=server_args, spec_algorithm=algorithm)
        Scheduler.init_moe_gemm_config(scheduler)
        if hasattr(Scheduler, "init_model_execution_configs"):  # from 1.0
            Scheduler.init_model_execution_configs(scheduler)
        runner = ModelRunner(model_config=config, **shared)
        if spec.speculative_algorithm not in (None, "NGRAM"):  # with no path, the draft is in the checkpoint
            draft = ModelConfig.from_server_args(
                server_args,
                model_path=spec.speculative_draft_model_path,
                model_revision=spec.speculative_draft_model_revision,
                is_draft_model=True,
            )
            with _draft_scope():
                drafter = ModelRunner(model_config=draft, is_draft_worker=True, **shared)
            result["refusals"] += drafts.misfits(draft, drafter.model)
        result["quant_methods"] = sorted(methods)
        result["settings"]["kv_cache_dtype"] = str(runner.kv_cache_dtype).removeprefix("torch.")
        runner.init_kv_cache_configurator()
        pools = runner.kv_cache_configurator._resolve_memory_pool_config(runner.pre_model_load_memory)
    if isinstance(pools, tuple):  # from 1.0, with the sparse cache's sizes
        pools = pools[0]
    weights, usable = (card.used_bytes - CONTEXT_BYTES) / GIB, runner.pre_model_load_memory
    result["budget"] = {
        "card_gib": round(card.memory_mib / 1024, 1),
        "weights_gib": round(weights, 1),
        "pools_gib": round(usable * fraction - weights, 1),
        "outside_gib": round(usable * (1 - fraction), 1),
        "kv_tokens": pools.max_total_num_tokens,
        "requests": pools.max_running_requests * runtime_context.get_parallel().attn_dp_size,
        "context": min(config.context_len, pools.max_total_num_tokens),
    }
    return runner


def _draft_scope() -> Any:
    """Returns the context in which SGLang builds a draft model."""
    try:
        from sglang.srt.configs.model_execution import draft_model_scope as scope
    except ImportError:  # before 1.0
        from sglang.srt.layers.moe.utils import speculative_moe_backend_context as scope
    return scope()


def replace_what_needs_a_card(card: FakeCard, methods: set[str]) -> None:
    distributed, coordinator = torch.distributed, parallel_state.GroupCoordinator
    ranks = runtime_context.get_parallel().tp_size
    distributed.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    new_group, init_group = distributed.new_group, coordinator.__init__
    distributed.new_group = lambda ranks=None, *_args, **_kwargs: new_group(ranks, backend="fake")
    distributed.monitored_barrier = _nothing
    # Each `use_...` argument turns on one communicator, such as NCCL's.
    coordinator.__init__ = lambda *args, **kwargs: init_group(
        *args, **{name: not name.startswith("use_") and value for name, value in kwargs.items()}
    )
    load_model_utils.get_model_loader = lambda load_config, **_: MetaLoader(load_config, card, methods)
    deep_gemm_wrapper.update_deep_gemm_config = _nothing
    ModelRunner.maybe_init_expert_location_metadata = _nothing
    ModelRunner.maybe_precompile_model_kernels_after_loading = _nothing


def _keep_engram_tables_out_of_memory(card: FakeCard) -> None:
    """DeepSeek-V4.1 can hold 200 GB of tables in RAM, which it would really take as it is built."""
    from sglang.srt.layers import engram

    def host_table(_replication: str, size: int, *_rest: object) -> SimpleNamespace:
        card.used_bytes -= size  # the loader charges the card for every weight
        return SimpleNamespace(bytes=torch.empty(size, dtype=torch.uint8, device="meta"), device_ptr=0)

    engram._HostTable, engram._sorted_host_reads = host_table, _nothing  # which would ask the driver
    engram.EngramHasher.from_config = lambda *_args, **_kwargs: torch.nn.Module()  # it reads the tokenizer


def _nothing(*_args: object, **_kwargs: object) -> None:
    pass


class MetaLoader:
    """Charges the card for each model that it builds, and notes the quantisation method of each layer."""

    def __init__(self, load_config: Any, card: FakeCard, methods: set[str]) -> None:
        self.load_config, self.card, self.methods = load_config, card, methods

    def load_model(self, *, model_config: Any, device_config: Any) -> Any:
        quantization = loader._get_quantization_config(model_config, self.load_config)
        with loader.set_default_torch_dtype(model_config.dtype), torch.device("meta"):
            model = loader._initialize_model(model_config, self.load_config, quantization)
        tensors = [*model.named_parameters(), *model.named_buffers()]
        self.card.used_bytes += sum(one.nbytes for name, one in tensors if not name.endswith(_PLACEHOLDERS))
        names = (type(getattr(module, "quant_method", None)).__name__ for module in model.modules())
        self.methods.update(name for name in names if not name.startswith(("Unquantized", "NoneType")))
        return model
