"""SGLang's `--warmups sglrig`: runs each kind of request once, before the worker opens its port.

The first of a kind compiles kernels inside the scheduler, which stalls every stream on the worker.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from random import Random
from typing import Any

from sglang.srt.disaggregation.utils import FAKE_BOOTSTRAP_HOST
from sglang.srt.entrypoints.warmup import warmup
from sglang.srt.managers.io_struct import GenerateReqInput

Json = dict[str, Any]
Round = tuple[str, int, int, Json]  # a title, the requests at once, each prompt's tokens, and their sampling

_SHORT, _OUTPUT = 16, 4  # tokens
_LONG_ON_A_CARD, _LONG_ON_A_CPU = 20_000, 128  # past two chunks. A CPU compiles nothing for a length
_MOST_ON_A_CARD, _MOST_ON_A_CPU = 64, 2
_ATTEMPTS = 4  # a decode worker makes up its first token, and no grammar takes half a character
_PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0.1}
_SAMPLED = {"temperature": 1.0, "top_k": 20, "top_p": 0.95}

logger = logging.getLogger("sglang.sglrig")


def rounds(on_cpu: bool, most_requests: int | None, longest_prompt: int) -> Iterator[Round]:
    most = _MOST_ON_A_CPU if on_cpu else _MOST_ON_A_CARD
    most = min(most, most_requests or most)
    for size in sorted({most, *(2**power for power in range(most.bit_length()))}):
        yield f"a batch of {size}", size, _SHORT, _SAMPLED
    yield "a long prompt", 1, min(_LONG_ON_A_CPU if on_cpu else _LONG_ON_A_CARD, longest_prompt // 2), {}
    yield "a grammar", 1, _SHORT, {"regex": r"[\s\S]*", "ignore_eos": False}
    for size in sorted({1, min(2, most)}):  # torch.compile treats a batch of one apart
        yield f"penalties in a batch of {size}", size, _SHORT, _PENALTIES


@warmup("sglrig")  # type: ignore[untyped-decorator]
async def warm_up(mode: str, manager: Any) -> None:
    settings, random = manager.server_args, Random(0)
    ordinary_tokens = range(100, min(200, manager.model_config.vocab_size))

    async def ask(name: str, tokens: int, sampling: Json) -> None:
        request = GenerateReqInput(
            rid=f"warmup {name}",  # a decode worker takes its first token from a hash of this
            input_ids=random.choices(ordinary_tokens, k=tokens),
            sampling_params={"temperature": 0, "max_new_tokens": _OUTPUT, "ignore_eos": True} | sampling,
            log_metrics=False,
        )
        if mode != "null":  # it has no partner yet
            request.bootstrap_host, request.bootstrap_room = FAKE_BOOTSTRAP_HOST, random.getrandbits(62)
        async for _ in manager.generate_request(request, None):
            pass

    limits = settings.device == "cpu", settings.max_running_requests, manager.max_req_input_len
    for title, at_once, tokens, sampling in rounds(*limits):
        began = time.monotonic()
        for attempt in range(_ATTEMPTS):
            asked = (ask(f"{title} {attempt}.{number}", tokens, sampling) for number in range(at_once))
            results = await asyncio.gather(*asked, return_exceptions=True)
            if not (refusal := next(filter(None, results), None)):
                break
        if refusal:  # as with a grammar, where those are turned off
            logger.warning("Could not warm up %s: %r", title, refusal)
        else:
            logger.info("Warmed up %s in %.1f s", title, time.monotonic() - began)
    await manager.flush_cache()
