"""Stands between the APIs and SGLang's tokenizer manager, and tells the exchange what happens there."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from . import budget, calls_or_json, sampling, stops
from .control_tokens import JOINER
from .exchange import CURRENT, Exchange, Json

Outputs = AsyncGenerator[Any, None]


def watch(manager: Any) -> None:
    if "generate_request" not in vars(manager):
        manager.generate_request = partial(_generate, manager, manager.generate_request)


def abort(manager: Any, exchange: Exchange) -> None:
    for request in exchange.engine_requests:
        for rid in request.rid if isinstance(request.rid, list) else [request.rid]:
            if rid:
                manager.abort_request(rid)


def prompt_of(manager: Any, request: Any) -> Json:
    """An image is one placeholder here. The engine repeats it by the image's size."""
    tokens = list(request.input_ids or manager.tokenizer.encode(request.text))
    return {"object": "prompt", "text": manager.tokenizer.decode(tokens), "tokens": tokens}


def _generate(
    manager: Any, generate: Callable[..., Outputs], request: Any, *args: Any, **kwargs: Any
) -> Outputs:
    exchange, outputs = CURRENT.get(), generate(request, *args, **kwargs)
    return _watched(manager, outputs, request, exchange) if exchange else outputs


async def _watched(manager: Any, outputs: Outputs, request: Any, exchange: Exchange) -> Outputs:
    exchange.engine_requests.append(request)
    try:
        has_joiners = _keeps_its_text(request, exchange)
        if exchange.only_the_prompt:
            raise ValueError("only the prompt was asked for")
        sampling.check(request, manager.model_config.vocab_size)
        _complete_the_sampling(request, exchange, manager.server_args)
        if "thinking_set_by" in exchange.remarks or request.require_reasoning:
            exchange.remarks["thinking"] = bool(request.require_reasoning)
        async with aclosing(outputs):
            async for output in outputs:
                reason = isinstance(output, dict) and output["meta_info"].get("finish_reason")
                if reason:
                    exchange.reasoning_tokens = output["meta_info"].get("reasoning_tokens")
                    exchange.remarks["ended_by"] = _what_ended_it(reason)
                if reason and (steps := output["meta_info"].get("spec_verify_ct")):
                    exchange.remarks["drafted"] = [output["meta_info"]["completion_tokens"], steps]
                if reason and isinstance(reason.get("matched"), str):
                    exchange.stop_string = reason["matched"]
                if reason and reason["type"] == "abort" and reason.get("status_code"):
                    _refuse(exchange, int(reason["status_code"]), reason.get("message") or "aborted")
                for choice in (output if isinstance(output, list) else [output]) if has_joiners else ():
                    choice["text"] = choice["text"].replace(JOINER, "")  # the model may copy them into a file
                exchange.has_output = not exchange.refusal
                yield output
    except Exception as error:
        status = 400 if isinstance(error, ValueError) else getattr(error, "status_code", 500)
        _refuse(exchange, status, str(getattr(error, "detail", error)))
        raise


def _what_ended_it(reason: Json) -> str:
    if reason["type"] == "stop":
        return "stop string" if isinstance(reason.get("matched"), str) else "model"
    return "limit" if reason["type"] == "length" else "server"


def _keeps_its_text(request: Any, exchange: Exchange) -> bool:
    """Sends the exact tokens in place of a text with breaks. Returns True where media needs that text."""
    if not (exchange.exact_prompt and request.text):
        return False
    if request.image_data or request.video_data or request.audio_data:
        return True
    request.text, request.input_ids = None, exchange.exact_prompt
    return False


def _complete_the_sampling(request: Any, exchange: Exchange, server_args: Any) -> None:
    if not isinstance(request.sampling_params, dict):
        return  # a batch of plain completions
    calls_or_json.allow_calls(request.sampling_params, exchange, server_args)
    if request.require_reasoning and exchange.stops_spare_the_thought:
        stops.spare_the_thought(request.sampling_params)
    if request.require_reasoning and exchange.thinking_budget is not None:
        budget.pass_on(request.sampling_params, exchange.thinking_budget)


def _refuse(exchange: Exchange, status: int, message: str) -> None:
    if not exchange.has_output:
        exchange.refusal = exchange.refusal or (status, message)
