"""What one of SGLang's ranks sees. SGLang resolves the flags, and sets variables, before a rank starts."""

import os
import sys
from collections.abc import Sequence

from sglrig_kernels import ampere, stock
from sglrig_kernels.workloads import DRAFT_TOKENS


def adopt(flags: Sequence[str]) -> int:
    """Gives this process the environment of that server's ranks, and returns the heads of their calls."""
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import prepare_server_args

    os.environ["SGLRIG_KERNELS"] = "stock"  # the functions to beat stay as they are
    load_plugins()
    if ampere.is_taken():
        ampere.register_settings()
    arguments = prepare_server_args(list(flags))
    if hasattr(arguments, "resolve_once"):  # older releases resolve as they parse
        arguments.resolve_once()
    resolved = arguments.resolved_dict() if hasattr(arguments, "resolved_dict") else vars(arguments)
    if resolved["speculative_algorithm"]:
        os.environ.setdefault(DRAFT_TOKENS, str(resolved["speculative_num_draft_tokens"]))
    replicas = resolved.get("attn_dp_size") or (resolved["dp_size"] if resolved["enable_dp_attention"] else 1)
    ranks = resolved["tp_size"] // replicas // resolved.get("attn_cp_size", 1)
    if ranks > 1 and not stock.place_of("heads"):
        return stock.PADDED_HEADS
    return int(ModelConfig.from_server_args(arguments).hf_config.num_attention_heads // ranks)


def draft_tokens() -> str | None:
    """Returns the rows of one request in a decode step, or None for a server without speculation."""
    if DRAFT_TOKENS in os.environ:
        return os.environ[DRAFT_TOKENS]
    published = getattr(sys.modules.get("sglang.srt.runtime_context"), "get_spec", None) or getattr(
        sys.modules.get("sglang.srt.server_args"), "get_global_server_args", None
    )
    try:
        settings = published and published()
    except ValueError:  # this process is no rank
        return None
    return str(settings.speculative_num_draft_tokens) if settings and settings.speculative_algorithm else None
