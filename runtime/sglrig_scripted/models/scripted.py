"""The scripted model as SGLang runs it.

It remembers nothing but the KV cache, where it stores each token's id. A decode worker can
therefore answer only if the transfer from prefill really delivered the prompt.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_executor.forward_context import get_req_to_token_pool, get_token_to_kv_pool
from tokenizers import Tokenizer

from sglrig_scripted.checkpoint import WIDTH
from sglrig_scripted.markers import ASSISTANT
from sglrig_scripted.script import reply

BASE = 256  # an id is stored as two digits, each of which bfloat16 holds exactly
RULED_OUT = -1e4


class ScriptedForCausalLM(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, config: Any, **_unused: object) -> None:
        super().__init__()
        self.config = config
        self.tokenizer = Tokenizer.from_file(str(Path(config.name_or_path, "tokenizer.json")))
        # Never called: SGLang sizes the KV cache by the attention layers that it finds.
        self.attention = RadixAttention(num_heads=1, head_dim=WIDTH, scaling=1.0, num_kv_heads=1, layer_id=0)
        self.reply_ids = lru_cache(maxsize=256)(self._reply_ids)

    def load_weights(self, _weights: object) -> None:
        """There are none."""

    def forward(
        self, input_ids: torch.Tensor, _positions: torch.Tensor, batch: Any, **_unused: object
    ) -> Any:
        digits = get_token_to_kv_pool().get_key_buffer(0)[:, 0, :2]
        digits[batch.out_cache_loc] = torch.stack([input_ids // BASE, input_ids % BASE], dim=1).to(
            digits.dtype
        )

        slots = get_req_to_token_pool().req_to_token
        logits = torch.full((batch.batch_size, self.config.vocab_size), RULED_OUT)
        for row, (request, length) in enumerate(zip(batch.req_pool_indices, batch.seq_lens, strict=True)):
            high, low = digits[slots[request, :length].long()].long().unbind(dim=1)
            logits[row, self._next_token((high * BASE + low).tolist())] = 0
        return LogitsProcessorOutput(next_token_logits=logits)

    def _next_token(self, history: list[int]) -> int:
        end: int = self.config.eos_token_id
        assistant = self.tokenizer.token_to_id(ASSISTANT)
        if assistant not in history:  # a warm-up or a health check
            return end
        # The prompt ends one token after its last assistant marker, with <think> or </think>.
        prompt_length = len(history) - history[::-1].index(assistant) + 1
        written = len(history) - prompt_length
        planned = self.reply_ids(tuple(history[:prompt_length]))
        return planned[written] if 0 <= written < len(planned) else end

    def _reply_ids(self, prompt: tuple[int, ...]) -> list[int]:
        text = self.tokenizer.decode(prompt, skip_special_tokens=False)
        return list(self.tokenizer.encode(reply(text)).ids)


EntryClass = ScriptedForCausalLM
