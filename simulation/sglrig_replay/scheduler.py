"""Takes requests through SGLang's pools, prefix cache, admission and batches, with no forward pass."""

from array import array
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from sglang.srt import runtime_context
from sglang.srt.managers.schedule_batch import Req, ScheduleBatch
from sglang.srt.managers.schedule_policy import PrefillAdder
from sglang.srt.managers.scheduler_components.batch_result_processor import SchedulerBatchResultProcessor
from sglang.srt.managers.tp_worker import TpModelWorker
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.common import checkpoint_kv_cache, release_kv_cache
from sglang.srt.mem_cache.kv_cache_builder import build_kv_cache
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

from sglrig_replay.conversations import Turn


class ReplayScheduler:
    def __init__(self, runner: Any) -> None:
        """`runner` is the rehearsal's ModelRunner."""
        runner.alloc_memory_pool()
        runner.token_to_kv_pool_allocator.device = "cpu"  # the tree, in Rust, makes its tensors there
        for allocator in vars(runner.token_to_kv_pool_allocator).values():
            if isinstance(allocator, PagedTokenToKVPoolAllocator):
                allocator.use_triton_kernels = False  # its PyTorch twins are faster than the interpreter
        worker = TpModelWorker.__new__(TpModelWorker)
        worker._model_runner = runner
        self._runner, self._settings = runner, runtime_context.get_schedule()
        self._in_ram = runtime_context.get_memory().enable_hierarchical_cache
        self._cache = build_kv_cache(
            server_args=runner.server_args,
            model_config=runner.model_config,
            tp_worker=worker,
            page_size=self._settings.page_size,
            spec_algorithm=runner.spec_algorithm,
            enable_metrics=False,
            enable_kv_cache_events=False,
            enable_hierarchical_cache=self._in_ram,
        ).tree_cache
        self._results = SchedulerBatchResultProcessor.__new__(SchedulerBatchResultProcessor)
        for name in SchedulerBatchResultProcessor.__slots__:
            object.__setattr__(self._results, name, self._cache if name == "tree_cache" else None)

    def serve(self, turns: Sequence[Turn]) -> list[int]:
        """Serves the turns at once, as far as SGLang admits them, and returns each one's cached tokens."""
        outputs = {self._request(*turn): turn[1] for turn in turns}
        waiting, running = list(outputs), ScheduleBatch(reqs=[])
        while waiting or running.reqs:
            while waiting and (batch := self._prefilled(waiting[0], running)):
                request = waiting.pop(0)
                request.output_ids.append(outputs[request][0])
                request.update_finish_state()
                if request.finished():
                    release_kv_cache(request, self._cache, checkpoint=True)
                    continue
                checkpoint_kv_cache(request, self._cache)
                if running.reqs:
                    running.merge_batch(batch)
                else:
                    running = batch
            if running.reqs:
                self._decode(running, outputs)
            elif waiting:
                raise ValueError(f"SGLang does not admit {len(waiting[0].origin_input_ids):,} tokens")
        return [request.cached_tokens for request in outputs]

    def empty(self) -> None:
        self._cache.reset()
        self._runner.req_to_token_pool.clear()
        self._runner.token_to_kv_pool_allocator.clear()

    def _request(self, prompt: list[int], output: list[int]) -> Any:
        sampling = SamplingParams(max_new_tokens=len(output), ignore_eos=True)
        sampling.normalize(None)
        return Req(
            uuid4().hex, "", array("q", prompt), sampling, vocab_size=self._runner.model_config.vocab_size
        )

    def _prefilled(self, request: Any, running: Any) -> Any:
        """Returns the batch of the request's last chunk, or None if it has to wait."""
        if len(running.reqs) >= self._runner.max_running_requests:
            return None
        adder = self._adder(running)
        request.init_next_round_input(self._cache)
        adder.add_one_req(request, has_chunked_req=False, truncation_align_size=None)
        if not adder.can_run_list:
            self._put_back(request)
            return None
        unfinished = adder.new_chunked_req
        batch = self._extended(request, unfinished)
        while unfinished:
            checkpoint_kv_cache(request, self._cache)
            adder = self._adder(running)
            request.init_next_round_input()
            unfinished = adder.add_chunked_req(request)
            batch = self._extended(request, unfinished)
        return batch

    def _adder(self, running: Any) -> Any:
        if self._in_ram:
            self._cache.check_hicache_events()
        settings, allocator = self._settings, self._runner.token_to_kv_pool_allocator
        limits = settings.max_prefill_tokens, settings.chunked_prefill_size
        return PrefillAdder(settings.page_size, self._cache, allocator, running, 1.0, *limits)

    def _put_back(self, request: Any) -> None:
        """Frees the state that matching its prefix gave to a request."""
        request.kv.mamba_cow_src_index, request.kv.mamba_needs_clear = None, False
        if request.kv.holds_mamba:
            self._runner.req_to_token_pool.mamba_allocator.free(request.kv.mamba_pool_idx.unsqueeze(-1))
            request.kv.mamba_pool_idx = None

    def _extended(self, request: Any, unfinished: Any) -> Any:
        runner = self._runner
        pools = runner.req_to_token_pool, runner.token_to_kv_pool_allocator, self._cache
        # Each step writes one token: a draft changes how many steps there are, and not what is cached.
        batch = ScheduleBatch.init_new(
            [request], *pools, runner.model_config, False, SpeculativeAlgorithm.NONE, chunked_req=unfinished
        )
        if self._in_ram:
            self._cache.ready_to_load_host_cache()
        batch.prepare_for_extend()
        return batch

    def _decode(self, batch: Any, outputs: dict[Any, list[int]]) -> None:
        """Steps until a request has finished."""
        result, logits = GenerationBatchResult(), SimpleNamespace(customized_info=None)
        while not any(request.finished() for request in batch.reqs):
            batch.prepare_for_decode()
            for row, request in enumerate(batch.reqs):
                request.output_ids.append(outputs[request][len(request.output_ids)])
                request.update_finish_state()
                self._results._handle_finish_state_updated_req(request, batch, result, row, logits)
        batch.filter_batch()
