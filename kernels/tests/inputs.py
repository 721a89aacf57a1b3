"""The inputs that every attention backend must get right. Whatever is not live holds NaN."""

import torch

from sglrig_kernels import accuracy, samples, sparse_mla_decode
from sglrig_kernels.calls import attention_call
from sglrig_kernels.reference import live_slots


def make(
    device,
    heads=8,
    window=(40, 7),
    extra=(70, 1),
    pages=(256, 64),
    widths=(128, 512),
    change=None,
    poisons=True,
):
    def source(at, lengths):
        return samples.kv_cache(600 // pages[at] + 2, pages[at], device), list(lengths), widths[at]

    keywords = samples.attention(heads, source(0, window), source(1, extra) if extra else None)
    for name in ("indices", "extra_indices_in_kvcache") if extra else ("indices",):
        keywords[name][keywords[name] == 0] = 1  # so that slot 0 is NaN
    if change:
        change(keywords)
    if poisons:
        poison(keywords)
    return keywords


def poison(keywords):
    call = attention_call(**keywords)
    for one in call.sources:
        dead = torch.ones(one.slots, dtype=torch.bool, device=call.q.device)
        for row in range(call.rows):
            dead[live_slots(one, row)] = False
        for part in samples.kv_parts(one.cache):
            part[dead.view(part.shape[:2])] = samples.NAN_BYTE


def fault(attend, keywords, splits=None):
    return accuracy.attention_fault(
        attend(keywords, splits), sparse_mla_decode(**keywords, backend="reference")
    )


def peaked(keywords):
    keywords["q"] *= 12


def holes(keywords):
    keywords["indices"][..., ::3] = -1
    keywords["extra_indices_in_kvcache"][0, 0, :33] = -1  # a whole tile
    keywords["extra_indices_in_kvcache"][1, 0, 0] = -1  # "length 1, index -1"


def junk_past_the_length(keywords):
    for name in ("indices", "extra_indices_in_kvcache"):
        keywords[name][keywords[name] < 0] = 0


def past_the_cache(keywords):
    slots = keywords["k_cache"].shape[0] * keywords["k_cache"].shape[1]
    keywords["indices"][0, 0, :4] = torch.tensor([slots, 2**31 - 1, -(2**31), slots - 1])


def wild_lengths(keywords):
    keywords["topk_length"][:] = torch.tensor([10_000, -3])


def repeats(keywords):
    keywords["indices"][..., 1:5] = keywords["indices"][..., :1]


def extreme_sinks(keywords):
    keywords["attn_sink"][:4] = torch.tensor([torch.inf, -torch.inf, 200, -200])


def optional_arguments(keywords):
    keywords.update(attn_sink=None, topk_length=None, extra_topk_length=None, softmax_scale=None)


def strided(keywords):
    keywords["q"] = keywords["q"].repeat(1, 1, 2, 2)[:, :, ::2, :512]
    keywords["indices"] = keywords["indices"].repeat(1, 1, 2)[..., :128]
    keywords["k_cache"] = keywords["k_cache"].view(torch.float8_e4m3fn)
    keywords["softmax_scale"] = 0.1


def graph_padding(keywords):
    keywords["indices"][6:], keywords["extra_indices_in_kvcache"][6:] = 0, -1


def drafts(keywords):
    """Gives each row the window of the row before, moved on by a token, and most of its other entries."""
    window, extra = keywords["indices"], keywords["extra_indices_in_kvcache"]
    window[0, 0, 5:7] = window[0, 0, 4]
    for row in range(1, len(window)):
        window[row, 0, 1:] = window[row - 1, 0, :-1]
        extra[row, 0, :50] = extra[row - 1, 0, :50].flip(0)
        extra[row, 0, 60] = extra[row, 0, 3]


def low_scores(keywords):
    """Every score lies so far below zero that its exponential is 0 in fp32."""
    keywords.update(attn_sink=None)
    keywords["q"][..., -1] = -4096
    for name in ("k_cache", "extra_k_cache"):
        samples.kv_parts(keywords[name])[0].view(torch.bfloat16)[..., -1] = 1


CASES = {
    "flat": {},
    "peaked": {"change": peaked},
    "holes": {"change": holes},
    "junk past the length": {"change": junk_past_the_length},
    "indices past the cache": {"change": past_the_cache},
    "lengths outside the width": {"change": wild_lengths},
    "repeated indices": {"change": repeats},
    "extreme sinks": {"change": extreme_sinks},
    "no lengths and no sink": {"change": optional_arguments, "widths": (64, 128)},
    "strided views": {"change": strided},
    "low scores": {"change": low_scores},
    "draft tokens": {"window": (40, 41, 42), "extra": (70, 71, 45), "change": drafts},
    "a prefill's rows": {"window": range(60, 69), "extra": range(62, 71), "change": drafts},
    "lists past 1024": {"window": (3, 1), "extra": (1030, 20), "widths": (128, 2048)},
    "empty rows": {"window": (0, 0, 3), "extra": (0, 33, 0)},
    "window only": {"window": (128, 1), "extra": None},
    "a draft's 133 of 192": {"window": (133,), "extra": None, "widths": (192,)},
    "odd pages and widths": {"pages": (53, 61), "widths": (45, 99)},
    "c128 under a graph": {"pages": (64, 2), "widths": (128, 8192), "extra": (100, 1)},
    "a full c4 row": {"window": (128,), "extra": (512,), "change": peaked},
    "6 rows in a graph for 8": {"window": [5] * 6 + [1, 1], "extra": [1] * 8, "change": graph_padding},
    "65 rows with holes": {"window": [9] * 65, "extra": [2] + [1] * 64, "change": holes},
    **{
        f"{heads} heads": {"heads": heads, "window": (33,), "extra": (3,)}
        for heads in (12, 16, 24, 32, 64, 128)
    },
}
