"""Judges by a worker's own flags whether its cards hold the weights, and the longest prompt's logits."""

import math
import re
from collections.abc import Iterator, Mapping

from sglrig.agent.flags import flag_value
from sglrig.base.paths import PROFILES
from sglrig.plan.files import Sources
from sglrig.plan.model import GIB
from sglrig.plan.schema import WorkerSection
from sglrig.plan.services import model_source, worker_flags

DEFAULT_FRACTION = 0.9  # SGLang's own is rarely higher
RESERVED_GIB = 2  # of each card: an estimate of CUDA's own share, and of the smallest useful KV cache
ACTIVATIONS_GIB = 2  # an estimate of the least that CUDA graphs and a forward pass take
_QUANTISED = re.compile(r"awq|gptq|gguf|fp8|fp4|int4|int8|w[48]a\d|[48]bit")
_SMALLEST_SHARE = 0.3  # of a checkpoint's size, once it is quantised


def memory_problems(sources: Sources, worker: WorkerSection, key: str) -> Iterator[tuple[str, str]]:
    fraction = _number(sources, worker, "mem-fraction-static", DEFAULT_FRACTION)
    if not 0 < fraction <= 1:
        yield f"{key} has a mem-fraction-static that is not above 0 and at most 1", "write it as in 0.85"
        return
    if weights := list(_weights(sources, worker, key, fraction)):
        yield from weights
    elif chunk := chunk_that_fits(sources, worker):
        rows, context = _indexer_shape(sources, worker)
        yield (
            f"{key} would die on a long prompt: {indexer_overflow(rows, context, _outside(sources, worker))}",
            f"set chunked-prefill-size: {chunk}, or lower context-length or mem-fraction-static",
        )


def _weights(sources: Sources, worker: WorkerSection, key: str, fraction: float) -> Iterator[tuple[str, str]]:
    card, profile, count = sources.card, sources.profile, len(worker.gpus)
    weights = (
        (profile.weights_gb - profile.weights_in_ram_gb)
        * 1e9
        / GIB
        * (_SMALLEST_SHARE if _is_smaller(sources, worker) else 1)
    )
    each = (card.memory_gb - RESERVED_GIB) * fraction + max(0, _number(sources, worker, "cpu-offload-gb", 0))
    enough = [n for n in profile.tensor_parallel if n * each > weights]
    hint = "use cards with more memory"
    if enough:
        counts = " or ".join(map(str, enough[:4]))
        hint = f"give one worker {counts} cards (role: both, gpus: {list(range(enough[0]))})"
    if not count:
        yield f"{key}.gpus is missing", hint
    elif count not in profile.tensor_parallel:
        yield f"{key}.gpus has {count} cards, and the model's heads cannot be split over {count}", hint
    elif count not in enough:
        smaller, memory = PROFILES / f"{sources.profile_name}-fp8.yml", count * card.memory_gb
        message = (
            f"{key} needs {weights:.0f} GiB for weights, and its {count} x {card.name} has {memory:g} GiB"
        )
        if memory > weights:
            message += f", of which mem-fraction-static {fraction:g} allows {memory * fraction:.1f}"
            message += ", which leaves no room for the KV cache" if memory * fraction > weights else ""
        usable = memory - count * RESERVED_GIB
        if usable * DEFAULT_FRACTION > weights:
            hint = f"raise mem-fraction-static well above {weights / usable:.2f}, or {hint}"
        yield message, hint + (f", or use the profile {smaller.stem}" if smaller.exists() else "")


def _is_smaller(sources: Sources, worker: WorkerSection) -> bool:
    """Whether the weights may be quantised further than the profile's, so that only `--resolve` can tell."""
    asked = f"{model_source(sources)} {worker_flags(sources, worker).get('quantization', '')}"
    own = _QUANTISED.findall(sources.profile.model.lower())
    return not own and bool(_QUANTISED.search(asked.lower()))


def indexer_logits_gib(rows: int, context: int) -> float:
    """Returns the size of the indexer's logits.

    On sm_120 and Ampere, DeepSeek-V4 scores a prefill chunk as fp32 [rows, context / 4], outside the KV pool.
    """
    return rows * context / GIB


def indexer_overflow(rows: int, context: int, outside_gib: float) -> str | None:
    """Says why the logits do not fit in the memory that `mem-fraction-static` leaves, if they do not."""
    logits = indexer_logits_gib(rows, context)
    if logits + ACTIVATIONS_GIB <= outside_gib:
        return None
    return (
        f"the indexer's logits take {logits:.1f} GiB for a chunk of {rows:,} tokens in a context of "
        f"{context:,}, and mem-fraction-static leaves {outside_gib:.1f} GiB for them and all activations"
    )


def has_unbounded_logits(env: Mapping[str, str]) -> bool:
    """Whether the indexer ignores its memory budget.

    Only DeepGEMM's indexer keeps to a memory budget, and on sm_120 this variable selects it.
    """
    return env.get("SGLANG_FP8_PAGED_MQA_LOGITS_TORCH", "").lower() not in ("0", "false")


def chunk_that_fits(sources: Sources, worker: WorkerSection) -> int | None:
    """Returns a smaller `chunked-prefill-size`, if the indexer's logits overflow with the worker's own."""
    env = sources.profile.env | sources.host.env | worker.env
    on_sm120 = sources.profile.sparse_mla and sources.card.sm // 10 == 12 and has_unbounded_logits(env)
    if not (on_sm120 or (sources.takes_ampere_route and sources.card.sm)):
        return None
    (rows, context), outside = _indexer_shape(sources, worker), _outside(sources, worker)
    if worker.role == "decode" or not indexer_overflow(rows, context, outside):
        return None
    return next((n for n in (8192, 4096, 2048, 1024, 512) if not indexer_overflow(n, context, outside)), 256)


def _indexer_shape(sources: Sources, worker: WorkerSection) -> tuple[int, int]:
    context = int(_number(sources, worker, "context-length", sources.profile.context or 0))
    rows = int(_number(sources, worker, "chunked-prefill-size", 8192))
    return rows if rows > 0 else context, context


def _outside(sources: Sources, worker: WorkerSection) -> float:
    return sources.card.memory_gb * (1 - _number(sources, worker, "mem-fraction-static", DEFAULT_FRACTION))


def _number(sources: Sources, worker: WorkerSection, flag: str, default: float) -> float:
    """Returns a flag's value. One that is no plain number is left to SGLang's parser."""
    value = flag_value(worker_flags(sources, worker), flag)
    try:
        number = float(value) if isinstance(value, str) else default
    except ValueError:
        return default
    return number if math.isfinite(number) else default
