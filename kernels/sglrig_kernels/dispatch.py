"""Sends each of SGLang's calls to one of our backends, or on to SGLang's own function."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from sglrig_kernels import interface, stock
from sglrig_kernels.calls import Attention, UnsupportedInput, attention_call, indexer_call
from sglrig_kernels.table import STOCK, Table, key_for
from sglrig_kernels.variants import VARIANTS
from sglrig_kernels.workloads import KINDS, WINDOW, WINDOW_PAGE

MODES = ("auto", "cuda", "triton", STOCK)
Original = Callable[..., Any]


class Dispatcher:
    """Its three public methods are SGLang AROUND hooks: each gets the original function first."""

    def __init__(self, mode: str, served: Callable[[str, str], None]) -> None:
        self._mode, self._served = mode, served
        self._unpadded: set[tuple[int, int]] = set()  # rows and heads that stock would have padded

    def attention(self, original: Original, **keywords: Any) -> Any:
        try:
            call = attention_call(**keywords)
        except (UnsupportedInput, TypeError):  # a layout, or a keyword, that we do not know
            call = None
        backend = self._backend(f"{_kind(call)} {call.heads}", call.rows) if call else STOCK
        self._served("attention", backend)
        if call and backend != STOCK:
            return interface.attend(call, VARIANTS[backend].backend, variant=VARIANTS[backend].name)
        if (keywords["q"].shape[0], keywords["q"].shape[-2]) in self._unpadded:
            return stock.padded(original, keywords)
        return original(**keywords)

    def indexer(self, original: Original, *words: Any, **keywords: Any) -> Any:
        try:
            q, cache, weights, lengths, page_table, _, width, clean = (*words, *keywords.values())
            call = indexer_call(q, cache, weights, lengths, page_table, width)
        except ValueError:
            call = None
        if (
            call is None
            or keywords.keys() - {"clean_logits"}
            or self._backend("indexer", len(call.q)) == STOCK
        ):
            self._served("indexer", STOCK)
            return original(*words, **keywords)
        self._served("indexer", "triton")
        return interface.index(call, "triton", clean)

    def heads(self, original: Original, layer: Any, num_tokens: int) -> int:
        """SGLang pads a rank's heads to 64 for kernels that need it. Ours do not."""
        theirs, real = int(original(layer, num_tokens)), int(layer.n_local_heads)
        if theirs == real or any(
            self._backend(f"{kind} {real}", num_tokens) == STOCK for kind in KINDS.values()
        ):
            return theirs
        self._unpadded.add((num_tokens, real))
        return real

    def _backend(self, shape: str, rows: int) -> str:
        return self._table.backend(shape, rows) if self._mode == "auto" else self._mode

    @cached_property
    def _table(self) -> Table:
        """Read at the first call, when this rank has its card."""
        table = Table.load(key_for(torch.device("cuda" if torch.cuda.is_available() else "cpu")))
        self._served("table", str(table.path) if table.winners else "none")
        return table


def _kind(call: Attention) -> str | None:
    """None for what the tuner never tries, such as a DSpark draft's wider window."""
    window, *extra = call.sources
    if (window.page_size, window.width) != (WINDOW_PAGE, WINDOW):
        return None
    return KINDS.get(extra[0].page_size if extra else 0)
