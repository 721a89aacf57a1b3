"""Starts SGLang's own scheduler on the fake card, which captures its graphs, and has it serve prompts."""

from array import array
from typing import Any
from uuid import uuid4

import torch
from sglang.srt.distributed import bootstrap
from sglang.srt.layers.quantization.kv_cache import BaseKVCacheMethod
from sglang.srt.managers.schedule_batch import Req
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import PortArgs

from sglrig.agent.rehearsal import budget
from sglrig.agent.rehearsal.card import FakeCard
from sglrig_kernels import plugin
from sglrig_trace import compilers, device, launchers
from sglrig_trace.record import Record

# The lengths of each batch's prompts. Marlin and the mixing of the streams choose kernels by the rows.
_BATCHES = ([1], [24], [100, 300], [1500], [20_000])


def serve(server_args: Any, card: FakeCard, record: Record) -> set[str]:
    """Returns the forward modes in which a model ran."""
    modes: set[str] = set()
    device.fake_streams_and_graphs()
    plugin.register()
    launchers.watch_cuda_modules(record)
    compilers.watch_triton(record, card.sm)
    compilers.watch_tilelang(record, card.sm)
    compilers.watch_prebuilt(record)
    compilers.watch_our_cuda_kernel(record)
    budget.replace_what_needs_a_card(card, set())
    _prepare_the_weights_too(modes)
    bootstrap._resolve_backend = lambda **_: "fake"
    with device.MetaIsCuda():
        scheduler = Scheduler(server_args, PortArgs.init_new(server_args))
        _serve_the_prompts(scheduler)
    return modes


def _prepare_the_weights_too(modes: set[str]) -> None:
    BaseKVCacheMethod.process_weights_after_loading = lambda *_: None  # it reads its scales' values
    build = budget.MetaLoader.load_model

    def load(loader: Any, **keywords: Any) -> Any:
        model = build(loader, **keywords)
        model.post_load_weights()
        forward = model.forward

        def noting(tokens: Any, positions: Any, batch: Any, **more: Any) -> Any:
            modes.add(f"{type(model).__name__} {batch.forward_mode.name}")
            return forward(tokens, positions, batch, **more)

        model.forward = noting
        DefaultModelLoader.postprocess_weights(model, torch.device("cuda"))
        return model

    loader: Any = budget.MetaLoader
    loader.load_model, loader.preloaded_weights_bytes = load, 0


def _serve_the_prompts(scheduler: Any) -> None:
    """Sends each batch once the one before decodes. So the decode batch grows."""
    batches = list(_BATCHES)

    def ingest(**_options: object) -> list[Any]:
        last = scheduler.last_batch
        if last is None or last.forward_mode.is_decode():
            scheduler.gracefully_exit = not batches
            config = scheduler.model_config
            for length in batches.pop(0) if batches else ():
                scheduler._add_request_to_queue(
                    _request(min(length, config.context_len // 2), config.vocab_size)
                )
        return []

    scheduler.ingest_requests = ingest
    scheduler.run_event_loop()


def _request(length: int, vocabulary: int) -> Any:
    sampling = SamplingParams(max_new_tokens=256, ignore_eos=True, temperature=0)
    sampling.normalize(None)
    return Req(uuid4().hex, "", array("q", [5] * length), sampling, vocab_size=vocabulary)
