"""SGLang's own chat handler, with a given reply in the place of the model."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from sglrig.agent.system import Json


@dataclass
class Heard:
    """What a client got, and the prompt that the model got."""

    prompt: list[int] = field(default_factory=list)
    reasoning: str = ""
    content: str = ""
    calls: dict[int, list[str]] = field(default_factory=dict)  # each one's name and arguments
    error: str = ""


def load_tokenizer(rehearsed: Json) -> Any:
    try:
        from sglang.srt.hf_transformers.tokenizer import get_tokenizer
    except ModuleNotFoundError:  # before SGLang 1.0
        from sglang.srt.utils.hf_transformers.tokenizer import get_tokenizer

    options = {name: rehearsed[name] for name in ("tokenizer_mode", "trust_remote_code", "revision")}
    return get_tokenizer(rehearsed["tokenizer_path"], **options)


class ChatLayer:
    """Takes the place of SGLang's tokenizer manager."""

    def __init__(self, server_args: Any, model_config: Any, rehearsed: Json) -> None:
        from sglang.srt.parser.template_manager import TemplateManager

        self.server_args, self.model_config, self._settings = server_args, model_config, dict(rehearsed)
        self.model_path, self.served_model_name = rehearsed["model_path"], rehearsed["served_model_name"]
        self.tokenizer = load_tokenizer(rehearsed)
        self.processor = self.mm_processor = None
        self.num_reserved_tokens = 0
        self.request_logger = SimpleNamespace(log_requests=False, log_requests_level=0)
        self._templates = TemplateManager()
        self._templates.initialize_templates(self, self.model_path, rehearsed["chat_template"])
        self._reply, self._heard = "", Heard()

    @property
    def renders_with_jinja(self) -> bool:
        """Whether a template makes the prompts, and not code of SGLang's own."""
        named = self._templates.chat_template_name or getattr(self._templates, "python_chat_template", None)
        return bool(
            self.tokenizer.chat_template and not named and not self.handler(None, None).chat_encoding_spec
        )

    def handler(self, reasoning_parser: str | None, tool_call_parser: str | None) -> Any:
        from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat

        self._settings |= {"reasoning_parser": reasoning_parser, "tool_call_parser": tool_call_parser}
        return OpenAIServingChat(self, self._templates)

    def ask(self, handler: Any, body: Json, reply: str) -> Heard:
        self._reply, self._heard = reply, Heard()
        try:
            asyncio.run(self._ask(handler, body))
        except Exception as error:  # a parser for another model may raise anything
            self._heard.error = f"{type(error).__name__}: {error}"
        return self._heard

    def config_value(self, name: str) -> Any:
        return self._settings[name]

    def create_abort_task(self, _request: Any) -> None:
        return None

    async def generate_request(self, request: Any, _raw_request: Any = None) -> AsyncIterator[Json]:
        self._heard.prompt = request.input_ids or self.tokenizer.encode(request.text)
        ids = self.tokenizer.encode(self._reply, add_special_tokens=False)
        skips = request.sampling_params.get("skip_special_tokens", True)
        for count in range(1 if request.stream else len(ids), len(ids) + 1):
            finish = {"type": "stop", "matched": self.tokenizer.eos_token_id} if count == len(ids) else None
            text = self.tokenizer.decode(ids[:count], skip_special_tokens=skips)
            if finish or not text.endswith("\ufffd"):
                usage = {
                    "prompt_tokens": len(self._heard.prompt),
                    "completion_tokens": count,
                    "cached_tokens": 0,
                }
                meta = {"id": "rehearsal", "weight_version": "", "finish_reason": finish} | usage
                yield {"index": 0, "text": text, "output_ids": ids[:count], "meta_info": meta}

    async def _ask(self, handler: Any, body: Json) -> None:
        from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
        from starlette.requests import Request

        request = ChatCompletionRequest(model=self.served_model_name, **body)
        response = await handler.handle_request(request, Request({"type": "http", "headers": []}))
        if hasattr(response, "body_iterator"):
            async for chunk in response.body_iterator:
                for line in (chunk.decode() if isinstance(chunk, bytes) else chunk).splitlines():
                    if line.startswith("data: {"):
                        self._hear(json.loads(line.removeprefix("data: ")))
        else:
            self._hear(json.loads(response.body) if hasattr(response, "body") else response.model_dump())

    def _hear(self, document: Json) -> None:
        heard = self._heard
        if "choices" not in document:
            heard.error = str(document.get("error", document).get("message"))
        for choice in document.get("choices", ()):
            message = choice.get("delta") or choice.get("message") or {}
            heard.reasoning += message.get("reasoning_content") or ""
            heard.content += message.get("content") or ""
            for call in message.get("tool_calls") or ():
                own = heard.calls.setdefault(call.get("index") or 0, ["", ""])
                own[0] += call["function"].get("name") or ""
                own[1] += call["function"].get("arguments") or ""
