"""The cases of FlashMLA's sparse decoding test for this cache format, and inputs with its distributions.

The figures are from tests/test_flash_mla_sparse_decoding.py of github.com/deepseek-ai/FlashMLA at 9241ae3. It
takes the product of all its settings, some thousands of cases. These take each shape in both places, and each
combination of its switches.
"""

from dataclasses import dataclass, replace
from itertools import product

import torch

from inputs import poison
from sglrig_kernels import layout, samples


@dataclass(frozen=True)
class Shape:
    context: int
    topk: int
    page_size: int
    has_lengths: bool = False


@dataclass(frozen=True)
class Case:
    main: Shape
    extra: Shape | None
    batch: int
    tokens: int
    heads: int
    varies: bool = True  # the requests' contexts
    sink: bool = True
    all_invalid: bool = False
    empty_contexts: bool = False

    def __str__(self):
        shapes = [
            f"{one.topk}{'L' * one.has_lengths}/{one.page_size}" for one in (self.main, self.extra) if one
        ]
        switches = [
            name for name in ("varies", "sink", "all_invalid", "empty_contexts") if getattr(self, name)
        ]
        return "-".join([*shapes, f"{self.batch}x{self.tokens}x{self.heads}", *switches])

    def for_the_cpu(self):
        """Keeps the lists as they are, and cuts rows and heads. Other tests have 64 and 128 heads."""
        entries = self.main.topk + (self.extra.topk if self.extra else 0)
        if entries <= 128:
            return replace(self, batch=2, heads=16)
        rows = 2 if self.empty_contexts else 1
        return replace(self, batch=rows, tokens=min(self.tokens, 2 if entries < 700 else 1), heads=8)


_SHAPES = [
    Shape(context, topk, page_size)
    for context, topk, page_sizes in (
        (512, 64, (2, 64, 69)),
        (1024, 576, (2, 61)),
        (2046, 2048, (2, 64, 576)),
    )
    for page_size in page_sizes
]
_CORNERS = [Shape(512, 64, 61), Shape(650, 576, 53)]
_BATCHES = (4, 74, 321)


def _cases():
    for at, main in enumerate(_SHAPES):
        sizes = (_BATCHES[at % 3], (3, 1)[at % 2], (64, 128)[at // 2 % 2])
        extra = replace(_SHAPES[-1 - at], has_lengths=at % 2 == 1)
        yield Case(replace(main, has_lengths=at % 4 > 1), extra, *sizes)
    yield Case(_SHAPES[2], None, 74, 3, 128, varies=False)
    yield Case(replace(_SHAPES[4], has_lengths=True), None, 4, 1, 64)
    switches = [one for one in product((True, False), repeat=3) if any(one)]
    for at, (all_invalid, empty_contexts, sink) in enumerate(switches):
        main, extra = replace(_CORNERS[at % 2], has_lengths=at > 3), (None, *_CORNERS)[at % 3]
        yield Case(
            main, extra, _BATCHES[at % 3], 3, (64, 128)[at % 2], True, sink, all_invalid, empty_contexts
        )
    # Its two production settings for 64 heads, at its smallest batch.
    window = Shape(16384, 128, 256)
    yield Case(window, Shape(16384, 512, 64), 2, 2, 64)
    yield Case(window, Shape(16384, 1024, 2, has_lengths=True), 2, 2, 64)


CASES = list(_cases())


def make(case, device):
    """Returns SGLang's keywords, in which each of a request's tokens is a row."""
    rows, dim = case.batch * case.tokens, layout.HEAD_DIM
    sink = torch.randn(case.heads, device=device)
    sink[::3], sink[1::3] = torch.inf, -torch.inf
    padded_q = torch.randn(rows, 1, case.heads + 1, dim + 128, device=device).clamp(-1, 1).bfloat16()
    keywords = {
        "q": padded_q[:, :, 1:, :dim],
        "attn_sink": sink if case.sink else None,
        "softmax_scale": dim**-0.55,
    }
    keywords |= zip(("k_cache", "indices", "topk_length"), _source(case, case.main, device), strict=True)
    if case.extra:
        names = ("extra_k_cache", "extra_indices_in_kvcache", "extra_topk_length")
        keywords |= zip(names, _source(case, case.extra, device), strict=True)
    poison(keywords)
    return keywords


def _source(case, shape, device):
    contexts = torch.full((case.batch,), shape.context)
    if case.varies:
        contexts = (shape.context * (1 + torch.randn(case.batch) / 2)).long().clamp(min=case.tokens)
    if case.empty_contexts:
        contexts[::2] = 0
    pages_needed = -(-contexts // shape.page_size)
    pages = torch.randperm(int(pages_needed.sum()) + 1)
    indices = torch.full((case.batch, case.tokens, shape.topk + 64), -1, dtype=torch.int32)[..., : shape.topk]
    for request, own in enumerate(pages[1:].split(pages_needed.tolist())):
        for row in indices[request] if not case.all_invalid else ():
            places = torch.randperm(int(contexts[request]))[: shape.topk]
            row[: len(places)] = own[places // shape.page_size] * shape.page_size + places % shape.page_size
    lengths = torch.randint(shape.topk + 1, (case.batch,), dtype=torch.int32).repeat_interleave(case.tokens)
    cache = samples.kv_cache(len(pages), shape.page_size, device)
    rows, scales = samples.kv_parts(cache)
    # Its values have a deviation of 0.1, for which its quantiser chooses these exponents.
    scales[..., :-1].random_(117, 119)
    rows[..., layout.FP8_DIMS :].view(torch.bfloat16).mul_(0.4)
    return cache, indices.flatten(0, 1)[:, None].to(device), lengths.to(device) if shape.has_lengths else None
