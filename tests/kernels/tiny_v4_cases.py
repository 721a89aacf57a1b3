"""Runs in the runtime: the tiny V4's check, with planted faults among its cases and an emulator for CUDA.

Usage: CHECKPOINT FOLDER KERNELS CASE... It prints one verdict in JSON for each case.
$SERVERS_PATH leads to another SGLang.
"""

import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

from sglrig_tiny_v4.cases import CASES, CHUNK, Case, prompt
from sglrig_tiny_v4.check import check

if __name__ != "__main__":  # an older SGLang's transformers is too old to be the reference
    sys.path[:0] = filter(None, os.environ.get("SERVERS_PATH", "").split(os.pathsep))

LONG = prompt("long", 10 * CHUNK)  # the case `long` has left it in the prefix cache


def without_a_sink(call):
    return replace(call, sink=None)


def without_a_compressed_row(call):
    window, *compressed = call.sources
    return replace(call, sources=(window, *(replace(one, lengths=one.lengths - 1) for one in compressed)))


def with_unpadded_pages(call):
    def unpadded(cache):
        return cache.as_strided(cache.shape, (cache[0].numel(), *cache.stride()[1:]))

    window, *compressed = call.sources
    return replace(call, sources=(replace(window, cache=unpadded(window.cache)), *compressed))


FAULTS = {
    "no sink": without_a_sink,
    "a lost compressed row": without_a_compressed_row,
    "a lost row of 512": without_a_compressed_row,
    "a wrong page stride": with_unpadded_pages,
}
OWN_CASES = {
    **{name: Case(name, [[prompt(name, 11)]], 2) for name in FAULTS},
    **{name: Case(name, [[LONG + prompt(name, 14)]], 2) for name in ("a lost row of 512", "a wrong choice")},
}


def setup(folder):
    from sglrig_kernels import interface
    from sglrig_tiny_v4.recording import CURRENT_CASE

    attend, index = interface.attend, interface.index

    def case():
        return (folder / CURRENT_CASE).read_text()

    def planted_attend(call, backend, variant):
        call = FAULTS.get(case(), lambda same: same)(call)
        if backend == "cuda":
            return emulated(call)
        # The interpreter would take 20 minutes over the long prompt. Its end and its decode are Triton's.
        return attend(
            call, "reference" if case() == "long" and call.rows == CHUNK else backend, variant=variant
        )

    def planted_index(call, backend, clean):
        logits = index(call, "reference" if case() == "long" and len(call.q) == CHUNK else backend, clean)
        return logits.roll(1, dims=1) if case() == "a wrong choice" else logits

    interface.attend, interface.index = planted_attend, planted_index


def emulated(call):
    from fake_card import emulator_of
    from sglrig_kernels.variants import CUDA, VARIANTS

    return emulator_of(VARIANTS["cuda/four-rows"] if call.rows > 8 else CUDA).attend_call(call)


if __name__ == "__main__":
    checkpoint, folder, kernels, *names = sys.argv[1:]
    if not Path(checkpoint).exists():
        from sglrig_tiny_v4.checkpoint import write_checkpoint

        write_checkpoint(Path(checkpoint), quantised=True)
    cases = [(CASES | OWN_CASES)[name] for name in names]
    for verdict in check(Path(checkpoint), Path(folder), kernels, cases, False, setup):
        print(json.dumps(asdict(verdict)))
