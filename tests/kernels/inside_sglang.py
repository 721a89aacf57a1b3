"""Runs in the runtime: lets SGLang load its plugins, and calls the hooked functions by SGLang's own names."""

import json
import sys
from pathlib import Path

import torch
from sglang.srt.plugins import load_plugins

from emulation import Emulator
from inputs import CASES, make
from sglrig_kernels import accuracy, indexer_logits, samples, stock
from sglrig_kernels.dispatch import Dispatcher

Dispatcher._backend = lambda *_: "triton"  # also at the shapes that no table lists
torch.manual_seed(0)
attention = sys.modules[stock.function("attention").__module__]
their_indexer = stock.function("torch indexer")
load_plugins()
faults = {}

# SGLang's torch attention multiplies dead slots by zero, so its copy of each input has no NaN.
emulator = Emulator(Path(sys.argv[1]))
for name in (
    "flat",
    "peaked",
    "holes",
    "empty rows",
    "a draft's 133 of 192",
    "c128 under a graph",
    "64 heads",
):
    keywords = make("cpu", **CASES[name], poisons=False)
    theirs = attention._sm120_sparse_decode_fwd(
        **{key.removesuffix("_in_kvcache"): value for key, value in keywords.items()}
    )[0]
    faults[f"{name}, hooked Triton"] = accuracy.out_fault(
        attention.flash_mla_with_kvcache_sm120(**keywords)[0], theirs
    )
    faults[f"{name}, emulated CUDA"] = accuracy.out_fault(emulator.attend(keywords)[0], theirs)

words = samples.indexing(samples.indexer_cache(16, "cpu"), [513, 64, 1], 1024)
wanted = their_indexer(*words).masked_fill(indexer_logits(*words, backend="reference").isinf(), -torch.inf)
for role in filter(stock.place_of, ("indexer", "torch indexer")):
    faults[role] = accuracy.logits_fault(stock.function(role)(*words), wanted, 1e-2)  # theirs rounds to bf16

print(json.dumps(faults))
