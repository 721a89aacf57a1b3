"""Takes the place of SGLang's tokenizer manager, and so of the model behind it."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, cycle
from types import SimpleNamespace
from typing import Any

from tokenizers.decoders import DecodeStream

TOKEN_BREAK = "¦"  # in an output, it stands between two tokens: `</¦think>` spells the marker out
STOP_STRING = "HALT"


@dataclass
class Script:
    output: str | None = None  # None: a thought if the prompt opens one, and then `answer`
    answer: str = "ANSWER"
    finish: str = "eos"  # or length, stop-string or stop-token
    chunks: list[int] = field(default_factory=lambda: [1])  # tokens in each, repeated
    splits_tokens: bool = False  # count `chunks` in characters; a token's id comes with its last one
    tried: list[str] = field(default_factory=list)  # answers to hold against the request's grammar


class Engine:
    def __init__(self, server_args: Any, model_config: Any, tokenizer: Any) -> None:
        self.server_args, self.model_config, self.tokenizer = server_args, model_config, tokenizer
        self.model_path = server_args.model_path
        self.served_model_name = "model"
        self.processor = self.mm_processor = None
        self.num_reserved_tokens = 0
        self.gracefully_exit = False
        self.request_logger = SimpleNamespace(log_requests=False, log_requests_level=0)
        self.script = Script()
        self.received: Any = None
        self._written = self._heard = self.longest_silence = 0  # in tokens
        self._last: tuple[str, list[int], list[str]] = ("", [], [])

    def config_value(self, name: str) -> Any:
        return getattr(self.server_args, name)

    def create_abort_task(self, _request: Any) -> None:
        return None

    def abort_request(self, *_args: Any, **_kwargs: Any) -> None:
        return None

    def prompt(self, last: int = 0) -> str:
        return str(self.tokenizer.decode(self.received.input_ids[-last:]))

    def markers(self) -> dict[str, int]:
        """How often each added token is in the prompt."""
        added = self.tokenizer.backend_tokenizer.get_added_tokens_decoder()
        return Counter(added[token].content for token in self.received.input_ids if token in added)

    def heard_through(self, app: Any) -> Any:
        """Returns the app, which now notes how many tokens the model writes while the client gets no byte."""

        async def watched(scope: Any, receive: Any, send: Any) -> None:
            async def noted(message: Any) -> None:
                if message.get("body"):
                    self.longest_silence = max(self.longest_silence, self._written - self._heard)
                    self._heard = self._written
                await send(message)

            self._written = self._heard = self.longest_silence = 0
            await app(scope, receive, noted)

        return watched

    def grammar_allows(self, answer: str) -> bool:
        """Whether xgrammar would let the model write this after its thought."""
        from xgrammar import Grammar, testing

        sampling = self.received.sampling_params
        if tag := sampling.get("structural_tag"):
            return bool(testing._is_grammar_accept_string(Grammar.from_structural_tag(tag), answer))
        schema = sampling.get("json_schema")
        return not schema or testing._is_grammar_accept_string(Grammar.from_json_schema(schema), answer)

    async def generate_request(self, request: Any, _raw_request: Any = None) -> AsyncIterator[Any]:
        self.received = request
        request.input_ids = request.input_ids or self.tokenizer.encode(request.text)
        if (length := len(request.input_ids)) >= (context := self.model_config.context_len):
            raise ValueError(f"{length} tokens do not fit the context of {context}")
        choices = [self._outputs(request, index) for index in range(request.sampling_params.get("n", 1))]
        for outputs in zip(*choices, strict=True):
            for output in outputs if request.stream or len(outputs) == 1 else [list(outputs)]:
                yield output

    def _outputs(self, request: Any, index: int) -> Iterator[dict[str, Any]]:
        script, output = self.script, self.script.output
        if output is None:
            output = (
                f"THOUGHT</think>{script.answer}"
                if self.prompt(2).rstrip().endswith("<think>")
                else script.answer
            )
        tokens, pieces = self._tokens(output)
        stop_tokens, reason = self._ending()
        increments = self.server_args.incremental_streaming_output
        text, ends = "".join(pieces), list(accumulate(map(len, pieces)))
        sent = said = 0
        live: list[int] = []  # SGLang's chunks share one growing list

        def chunk(count: int, length: int, finish: dict[str, Any] | None) -> dict[str, Any]:
            new = tokens[sent:count] + (stop_tokens if finish else [])
            live.extend(new)
            self._written = len(live)
            meta = {"id": "id", "prompt_tokens": len(request.input_ids), "completion_tokens": len(live)}
            if request.return_logprob:
                kinds = (
                    f"{side}_{kind}_logprobs" for side in ("input", "output") for kind in ("token", "top")
                )
                meta |= {kind: [] for kind in kinds} | {"output_token_logprobs_length": 0}
            return {
                "index": index,
                "text": text[said if increments else 0 : length],
                "output_ids": new if increments else live,
                "meta_info": {**meta, "cached_tokens": 0, "weight_version": "0", "finish_reason": finish},
            }

        for size in cycle(script.chunks) if request.stream else ():
            if script.splits_tokens:
                count, length = sent, said + size
                while count < len(ends) and ends[count] <= length:
                    count += 1
            else:
                count = sent + size
                length = ends[count - 1] if count <= len(ends) else len(text) + 1
            if length > len(text):
                break
            yield chunk(count, length, None)
            sent, said = count, length
        yield chunk(len(tokens), len(text), reason)

    def _tokens(self, output: str) -> tuple[list[int], list[str]]:
        """The last result is kept, so that a benchmark does not time this."""
        if output != self._last[0]:
            backend, stream = self.tokenizer.backend_tokenizer, DecodeStream(skip_special_tokens=False)
            parts = [backend.encode(part, add_special_tokens=False).ids for part in output.split(TOKEN_BREAK)]
            tokens = [token for part in parts for token in part]
            self._last = (output, tokens, [stream.step(backend, token) or "" for token in tokens])
        return self._last[1:]

    def _ending(self) -> tuple[list[int], dict[str, Any]]:
        """The ids keep what stopped the output, and the text does not."""
        if self.script.finish == "length":
            return [], {"type": "length", "length": 0}
        if self.script.finish == "stop-string":
            return self.tokenizer.encode(STOP_STRING), {"type": "stop", "matched": STOP_STRING}
        token = self.tokenizer.eos_token_id if self.script.finish == "eos" else self.tokenizer.bos_token_id
        return [token], {"type": "stop", "matched": token}
