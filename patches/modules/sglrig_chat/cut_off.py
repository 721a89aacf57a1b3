"""Output that ends inside a call says so, on each API, and is never closed into a call that could run."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from . import well_formed
from .call_formats import CallFormat
from .calls import reader_for
from .exchange import Offer, offered, remark
from .scanner import Scanner
from .thought_end import until_the_end
from .tool_detector import format_of
from .values import is_json_object

Outputs = AsyncGenerator[Any, None]


def watches(server: Any) -> bool:
    return format_of(server) is not None


def generate(server: Any, engine_request: Any, raw_request: Any, settings: Any = None) -> Outputs:
    """The engine's outputs. One that stops inside a call gets the finish reason `length`."""
    manager = server.tokenizer_manager
    outputs: Outputs = manager.generate_request(engine_request, raw_request)
    form = format_of(server)
    # SGLang keeps the special tokens exactly when it will look for calls.
    if form is None or engine_request.sampling_params.get("skip_special_tokens", True):
        return outputs
    settings = settings or (
        manager if hasattr(manager, "incremental_streaming_output") else manager.server_args
    )
    increments = engine_request.stream and settings.incremental_streaming_output
    return _watched(outputs, form, engine_request.require_reasoning, increments, offered())


def whole_calls(server: Any, states: Mapping[int, Mapping[str, Any]]) -> list[int]:
    """Of the calls in a /v1/responses stream, those that may be reported as done."""
    return [
        index for index, state in states.items() if is_json_object(state["arguments"]) or not watches(server)
    ]


def whole_items(server: Any, calls: list[Any]) -> list[Any]:
    return [call for call in calls if is_json_object(call.parameters) or not watches(server)]


async def _watched(
    outputs: Outputs, form: CallFormat, thinking: bool, increments: bool, offer: Offer
) -> Outputs:
    earlier: dict[int, list[str]] = {}
    async with aclosing(outputs):
        async for output in outputs:
            for choice in output if isinstance(output, list) else (output,):
                if increments:
                    earlier.setdefault(choice.get("index", 0), []).append(choice["text"])
                reason = choice["meta_info"].get("finish_reason")
                if not reason:
                    continue
                text = "".join(earlier[choice.get("index", 0)]) if increments else choice["text"]
                is_cut_off, is_repaired = _state_of_its_calls(text, form, thinking, offer)
                remark(half_call=is_cut_off, repaired_call=is_repaired)
                if is_cut_off and reason["type"] == "stop":
                    # `matched` stays, because the recipe trims the stop by it.
                    choice["meta_info"]["finish_reason"] = {**reason, "type": "length"}
            yield output


def _state_of_its_calls(text: str, form: CallFormat, thinking: bool, offer: Offer) -> tuple[bool, bool]:
    """Returns whether the output ends inside a call, and whether a call of it would need a repair."""
    scanner, thought = Scanner(), list[str]()
    scanner.add(text)
    scanner.ended = True
    if thinking:
        next(until_the_end(scanner, thought.append, lambda: None), None)
    is_closed = sum(map(len, thought)) < len(text)
    reader = reader_for(form, offer)
    answer = scanner.rest if is_closed else text
    calls = sum(piece.name is not None for piece in reader.feed(answer, last=True)[1]) - reader.cut_off
    # A call that reaches the client, and is not in the answer, was taken from the end of the thought.
    only_thought = thinking and not (is_closed and answer.strip())
    return reader.cut_off, only_thought or (calls > 0 and calls > well_formed.count(answer, form))
