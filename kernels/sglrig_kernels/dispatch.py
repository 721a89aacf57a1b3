"""Sends each of SGLang's calls to one of our backends, or on to SGLang's own function."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from sglrig_kernels import interface, stock
from sglrig_kernels.calls import Attention, UnsupportedInput, attention_call, indexer_call
from sglrig_kernels.table import FORCED, STOCK, Table, own_key
from sglrig_kernels.variants import CUDA, VARIANTS
from sglrig_kernels.workloads import DRAFT, KINDS, WINDOW, WINDOW_PAGE

MODES = ("auto", *FORCED, STOCK)
Original = Callable[..., Any]
Note = Callable[[str, str], None]


class Dispatcher:
    """Its three public methods are SGLang AROUND hooks: each gets the original function first."""

    def __init__(
        self, mode: str, served: Note, explain: Note = lambda *_: None, has_stock: bool = True
    ) -> None:
        """`served` is told each call's backend, and `explain` why that is not a winner of the table."""
        self._mode, self._served, self._explain, self._has_stock = mode, served, explain, has_stock
        self._unpadded: set[tuple[int, int]] = set()  # rows and heads that stock would have padded

    def attention(self, original: Original, **keywords: Any) -> Any:
        try:
            call = attention_call(**keywords)
        except (UnsupportedInput, TypeError) as error:  # a layout, or a keyword, that we do not know
            self._hand_back("attention", error)
        else:
            shape = f"{_kind(call)} {call.heads}"
            if variant := VARIANTS.get(self._choose("attention", shape, call.rows)):
                return interface.attend(call, variant.backend, variant=variant.name)
        if (keywords["q"].shape[0], keywords["q"].shape[-2]) in self._unpadded:
            return stock.padded(original, keywords)
        return original(**keywords)

    def indexer(self, original: Original, *words: Any, **keywords: Any) -> Any:
        try:
            if unknown := keywords.keys() - {"clean_logits"}:
                raise UnsupportedInput(f"it has the keyword {min(unknown)}")
            q, cache, weights, lengths, page_table, _, width, clean = (*words, *keywords.values())
            call = indexer_call(q, cache, weights, lengths, page_table, width)
        except ValueError as error:
            self._hand_back("indexer", error)
        else:
            if self._choose("indexer", "indexer", len(call.q)) != STOCK:
                return interface.index(call, "triton", clean)
        return original(*words, **keywords)

    def heads(self, original: Original, layer: Any, num_tokens: int) -> int:
        """SGLang pads a rank's heads to 64 for kernels that need it. Ours do not."""
        real = int(layer.n_local_heads)
        if not self._has_stock:
            return real
        theirs = int(original(layer, num_tokens))
        if theirs == real or any(
            self._backend(f"{kind} {real}", num_tokens) == STOCK for kind in KINDS.values()
        ):
            return theirs
        self._unpadded.add((num_tokens, real))
        return real

    def _hand_back(self, what: str, error: Exception) -> None:
        if not self._has_stock:
            raise UnsupportedInput(f"no {what} kernel on this card takes the call: {error}") from error
        self._served(what, STOCK)
        self._explain(what, f"ours cannot take a call ({error})")

    def _choose(self, what: str, shape: str, rows: int) -> str:
        backend = self._backend(shape, rows)
        if backend == STOCK and not self._has_stock:
            self._explain(what, "some shapes are not tuned, and the default variant serves them")
            backend = self._mode if self._mode in FORCED else CUDA.label
        self._served(what, "triton" if what == "indexer" and backend != STOCK else backend)
        if backend == STOCK:
            self._explain(what, self._table.why_stock(shape, rows))
        return backend

    def _backend(self, shape: str, rows: int) -> str:
        return self._table.backend(shape, rows)

    @cached_property
    def _table(self) -> Table:
        """Read at the first call, when this rank has its card."""
        table = Table.load(own_key(self._mode))
        self._served("table", str(table.path) if table.winners else "none")
        if not self._has_stock and (failure := next(table.failures(), None)):
            raise UnsupportedInput(f"no kernel passed the tuner's check on this card for {failure}")
        return table


def _kind(call: Attention) -> str | None:
    """Returns None for what the tuner never tries."""
    window, *extra = call.sources
    if (window.page_size, window.width, extra) == (WINDOW_PAGE, DRAFT.window_width, []):
        return DRAFT.kind
    if (window.page_size, window.width) != (WINDOW_PAGE, WINDOW):
        return None
    return KINDS.get(extra[0].page_size if extra else 0)
