"""Adds to a rehearsal's results what SGLang would find out only on the card, or never say."""

from collections.abc import Iterator, Sequence

from sglrig.host.rehearsal.model import Budget, RehearsedWorker
from sglrig.plan.memory import has_unbounded_logits, indexer_logits_gib, indexer_overflow
from sglrig.plan.model import AMPERE_SM, Plan, Worker
from sglrig.runtime.custom import is_older

_V4, _V41 = "DeepseekV4ForCausalLM", "deepseek_v41"  # an architecture, and one of its model types
_OF_A_KV_CACHE = ("kv_cache_dtype", "page_size")
# These repeat an override, or concern only the rehearsal or a transfer that the plan does not use.
_NOISE = (
    "using attn output gate",
    "max_running_requests",
    "No IB devices",
    "_fix_v5_",
    "nvidia-smi not found",
    "Ignore import error",
    "Radix cache is disabled for decode",
)


def judge(plan: Plan, workers: Sequence[Worker], found: Sequence[RehearsedWorker]) -> None:
    for worker, rehearsed in zip(workers, found, strict=True):
        rehearsed.warnings = [line for line in rehearsed.warnings if not line.startswith(_NOISE)]
        if rehearsed.settings:
            rehearsed.refusals += _without_a_kernel(plan, rehearsed)
        if rehearsed.settings.get("architecture") == _V4 and _lacks_the_route(plan, worker):
            rehearsed.refusals.append(
                f"SGLang has no kernels for DeepSeek-V4 on sm_{plan.card.sm}: "
                "for sglrig's, add `profile: deepseek-v4-flash`"
            )
        if rehearsed.settings.get("architecture") == _V4 and _caches_on_decode(worker, rehearsed):
            rehearsed.refusals.append(
                "DeepSeek-V4 has a prefix cache on decode only in the unified KV layout, "
                "which sglrig's kernels "
                "do not read: remove disaggregation-decode-enable-radix-cache"
            )
        if rehearsed.settings.get("architecture") == _V4 and rehearsed.settings["chat_template"]:
            rehearsed.refusals.append("chat-template overrides DeepSeek-V4's own encoder: remove it")
        if budget := rehearsed.budget:
            rehearsed.overrides += shortfalls(worker, budget.requests, budget.context)
            rehearsed.warnings += _past_the_graphs(
                worker, rehearsed.settings.get("graph_requests"), budget.requests
            )
            rehearsed.refusals += _indexer(plan, worker, rehearsed, budget)
    judge_pairing(workers, found)


def judge_parsers(worker: Worker, rehearsed: RehearsedWorker) -> None:
    """Refuses to leave a parser to SGLang's own guess."""
    if worker.auto_parsers and not (rehearsed.detected or rehearsed.refusals):
        why = rehearsed.unjudged_parsers or "".join(rehearsed.unfinished.splitlines()[-1:])
        flags = " and ".join(worker.auto_parsers)
        rehearsed.refusals.append(
            f"its parsers cannot be held against the chat template ({why}): "
            f"under args, set {flags} to a parser or to false"
        )


def judge_pairing(workers: Sequence[Worker], found: Sequence[RehearsedWorker]) -> None:
    """Refuses prefill and decode workers whose KV caches differ. A second call adds only what is new."""
    firsts: dict[str | None, RehearsedWorker] = {}
    for one, worker in zip(found, workers, strict=True):
        if not one.budget or worker.role == "both":
            continue
        first = firsts.setdefault(worker.model_name, one)
        mismatches = [
            f"its {name} is {one.settings[name]}, and {first.name} has {first.settings[name]}: "
            "prefill and decode must agree"
            for name in _OF_A_KV_CACHE
            if one.settings[name] != first.settings[name]
        ]
        one.refusals = list(dict.fromkeys([*one.refusals, *mismatches]))


def shortfalls(worker: Worker, requests: int | None, context: int) -> Iterator[str]:
    """Names each limit in a worker's flags that its memory does not reach."""
    for flag, fits in (("max-running-requests", requests), ("context-length", context)):
        asked = worker.flag(flag) or ""
        if fits and asked.isdecimal() and int(asked) > fits:
            yield f"--{flag} {asked} becomes {fits}, for want of memory"


def _past_the_graphs(worker: Worker, largest: int | None, requests: int) -> Iterator[str]:
    if largest and worker.role != "prefill" and requests > largest:
        yield (
            f"it admits {requests:,} requests, and a batch of over {largest} decodes without a CUDA "
            f"graph, which "
            "slows all of it: set cuda-graph-max-bs-decode and max-running-requests to one number"
        )


def _lacks_the_route(plan: Plan, worker: Worker) -> bool:
    return plan.card.sm in AMPERE_SM and not plan.takes_ampere_route(worker)


def _caches_on_decode(worker: Worker, rehearsed: RehearsedWorker) -> bool:
    has_a_cache = worker.role == "decode" and rehearsed.settings.get("disable_radix_cache") is False
    return has_a_cache and "unified" not in worker.env.get("SGLANG_HACK_FLASHMLA_BACKEND", "")


def _without_a_kernel(plan: Plan, rehearsed: RehearsedWorker) -> Iterator[str]:
    settings, sm = rehearsed.settings, plan.card.sm
    is_sm100 = sm // 10 == 10
    if settings.get("model_type") == _V41 and sm // 10 == 12 and is_older(plan.sglang, "1.0.1"):
        yield f"DeepSeek-V4.1's candidate indexer has no kernel for sm_{sm} here: use sglang: 1.0.1"
    trtllm = [method for method in rehearsed.quant_methods if "Trtllm" in method]
    if str(settings["moe_runner_backend"]).startswith("flashinfer_trtllm") and not is_sm100:
        yield (
            f"the MoE backend {settings['moe_runner_backend']} runs on sm_100 only, and not on sm_{sm}: "
            "set moe-runner-backend: flashinfer_cutlass"
        )
    elif trtllm and not is_sm100:
        yield (
            f"some layers get {trtllm[0]}, which runs on sm_100 only, and this card is sm_{sm}: "
            "with an NVFP4 checkpoint those are the MTP layer's, so set speculative-algorithm: false"
        )
    attention = {value for name, value in settings.items() if name.endswith("attention_backend")}
    if "fa3" in attention and sm // 10 not in (8, 9):
        yield f"the attention backend fa3 runs on sm_80 to sm_90, and this card is sm_{sm}: remove the flag"


def _indexer(plan: Plan, worker: Worker, rehearsed: RehearsedWorker, budget: Budget) -> Iterator[str]:
    is_v4_on_sm120 = rehearsed.settings["architecture"] == _V4 and plan.card.sm // 10 == 12
    scores_in_tiles = rehearsed.settings.get("model_type") == _V41
    is_unbounded = is_v4_on_sm120 and not scores_in_tiles and has_unbounded_logits(worker.env)
    if worker.role != "decode" and (is_unbounded or plan.takes_ampere_route(worker)):
        chunk = rehearsed.settings["chunked_prefill_size"]
        rows = chunk if chunk > 0 else budget.context
        budget.indexer_logits_gib = round(indexer_logits_gib(rows, budget.context), 1)
        if overflow := indexer_overflow(rows, budget.context, budget.outside_gib):
            yield f"{overflow}: lower chunked-prefill-size, context-length or mem-fraction-static"
