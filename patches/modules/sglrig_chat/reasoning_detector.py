"""Splits text into thought and answer at the first `</think>`, and nowhere else."""

from collections.abc import Callable, Mapping
from typing import Any

from .call_formats import BY_REASONING_PARSER, CallFormat
from .exchange import served_format
from .scanner import Scanner, Step, Tags
from .thought import Thought, ending

_OPENINGS = ("<think>", "\n<think>")
_CLOSING = Tags("</think>")


def take_over(stock: Any, parser_name: str, request: Any, result: Callable[..., Any]) -> Any:
    """`stock` is SGLang's detector, and `result` the type that it returns."""
    form = BY_REASONING_PARSER.get(parser_name)
    kwargs = getattr(request, "chat_template_kwargs", None) or {}
    if form is None or request is None or kwargs.get("force_nonempty_content"):
        return stock
    # V4's encoder ignores a chat template, but SGLang still lets that template force the parser open.
    overruled = parser_name == "deepseek-v4" and kwargs.get("thinking") is False
    return ReasoningDetector(
        stock, served_format() or form, stock._in_reasoning and not overruled, request, result
    )


def note_end(server: Any, request: Any, finish_reason: Mapping[str, Any] | None) -> None:
    """Call it just before the detector reads the end of a choice."""
    end_token = getattr(server.tokenizer_manager.tokenizer, "eos_token_id", None)
    request._sglrig_ending = ending(finish_reason, end_token, vars(request).get("stop_token_ids") or ())


def expect_end(detector: object) -> None:
    """For a release that never tells its detectors that a stream has ended: the next piece is the last."""
    if isinstance(detector, ReasoningDetector):
        detector.scanner.ended = True


class ReasoningDetector:
    def __init__(
        self, stock: Any, form: CallFormat, thinking: bool, request: Any, result: Callable[..., Any]
    ) -> None:
        self._stock, self._request, self._result = stock, request, result
        self._streams = stock.stream_reasoning
        self.scanner = Scanner()
        self._thought = Thought(form)
        self._reasoning = self._answer = ""
        self._answering = False
        self._steps = self._read(thinking)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def detect_and_parse(self, text: str) -> Any:
        self.scanner.ended = True
        return self.parse_streaming_increment(text)

    def finish(self) -> Any:
        return self.detect_and_parse("")

    def parse_streaming_increment(self, text: str) -> Any:
        if self._answering:
            return self._result(normal_text=text)
        self.scanner.add(text)
        next(self._steps, None)
        if not (self._streams or self._answering):
            return self._result()
        reasoning, self._reasoning = self._reasoning, ""
        return self._result(normal_text=self._answer, reasoning_text=reasoning)

    def _read(self, thinking: bool) -> Step[None]:
        scanner = self.scanner
        opened = scanner.take((yield from scanner.peek(*_OPENINGS)))
        if thinking or opened:
            if scanner.take((yield from scanner.until(_CLOSING, self._think))):
                self._reasoning += self._thought.close()
                self._answer = (yield from scanner.space()).lstrip("\n")
            else:
                self._think(scanner.take(scanner.rest))
                rest, self._answer = self._thought.end(vars(self._request).get("_sglrig_ending"))
                self._reasoning += rest
        self._answer += scanner.rest
        self._answering = True

    def _think(self, text: str) -> None:
        self._reasoning += self._thought.add(text)
