"""Runs SGLang's own resolution of a worker's flags, and notes where it differs from what was asked."""

import argparse
import os
from typing import Any, NoReturn

from sglrig.agent.system import Json

_SHOWN = (
    "attention_backend",
    "prefill_attention_backend",
    "decode_attention_backend",
    "sampling_backend",
    "moe_runner_backend",
    "page_size",
    "chunked_prefill_size",
    "mem_fraction_static",
    "kv_cache_dtype",
    "speculative_algorithm",
    "speculative_num_steps",
    "speculative_eagle_topk",
    "speculative_num_draft_tokens",
    "reasoning_parser",
    "tool_call_parser",
    "chat_template",
    "disable_radix_cache",
)
_SYNONYMS = (("NEXTN", "EAGLE"), ("mooncake_tcp", "mooncake"))
_PARSERS = ("reasoning_parser", "tool_call_parser")


class BadFlags(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadFlags(message)


def resolve(words: list[str], result: Json) -> tuple[Any, Any, Json]:
    """Fills in the result, and returns SGLang's ServerArgs and ModelConfig, and the flags' parsers."""
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.parser.template_detection import resolve_auto_parsers
    from sglang.srt.plugins import load_plugins
    from sglang.srt.runtime_context import SpawnRanks, publish
    from sglang.srt.server_args import ServerArgs

    environment, parser = dict(os.environ), _Parser()
    os.environ["SGLRIG_KERNELS"], kernels = "stock", os.environ.get("SGLRIG_KERNELS", "stock")
    load_plugins()  # as a worker does: one may add flags, parsers or models. The kernels' would need a card
    os.environ["SGLRIG_KERNELS"] = kernels
    if kernels != "stock":
        from sglrig_kernels import ampere

        if ampere.is_taken():
            ampere.register_settings()
    ServerArgs.add_cli_args(parser)
    parsed = parser.parse_args(words)
    asked = {name: value for name, value in vars(parsed).items() if value != parser.get_default(name)}
    server_args = ServerArgs.from_cli_args(parsed)
    server_args.resolve_once()
    server_args.check_server_args()
    resolve_auto_parsers(server_args)
    publish(server_args, role="scheduler", ranks=SpawnRanks(world_rank=0, dp_rank=None, gpu_id=0))
    config, rehearsed = ModelConfig.from_server_args(server_args), server_args.resolved_dict()
    result["settings"] = {name: rehearsed.get(name) for name in _SHOWN} | {
        "architecture": config.hf_config.architectures[0],
        "model_type": config.hf_config.model_type,
        "graph_requests": _largest_graph(rehearsed["cuda_graph_config"]),
        "dtype": str(config.dtype).removeprefix("torch."),
        "quantization": config.quantization,
        "context_length": config.context_len,
    }
    result["overrides"] = [
        f"--{name.replace('_', '-')} {value} becomes {rehearsed[name]}"
        for name, value in asked.items()
        if isinstance(value, str | int | float)
        and rehearsed.get(name) not in (None, value)
        and value != "auto"
        and (value, rehearsed[name]) not in _SYNONYMS
    ] + [
        f"{name}={value} becomes {os.environ.get(name)}"
        for name, value in environment.items()
        if os.environ.get(name) != value and name.startswith("SGLANG_")
    ]
    return server_args, config, {name: vars(parsed)[name] for name in _PARSERS}


def _largest_graph(graphs: Any) -> int | None:
    """Returns the largest batch that decodes in a CUDA graph, or None if those are turned off."""
    decode = graphs["decode"] if isinstance(graphs, dict) else vars(graphs.decode)
    return None if decode["backend"] == "disabled" else int(decode["max_bs"])
