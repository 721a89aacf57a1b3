"""Runs `python -m sglrig_kernels` on the fake card, with few shapes.

The variant in $FAULTY faults at its launch. Each process that it spawns runs this file too, and has the card.
"""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from fake_card import FakeCard
from sglrig_kernels import __main__, bench, peers
from sglrig_kernels.cuda import launch
from sglrig_kernels.workloads import SWA


def faulty(device, variant):
    if variant.label == os.environ["FAULTY"]:
        card.fault = "an illegal memory access was encountered"
    return library_for(device, variant)


stack = ExitStack()
card = stack.enter_context(FakeCard().installed())
library_for, launch.library_for = launch.library_for, faulty
bench.Grid = partial(replace, bench.REHEARSAL, layers=(SWA,))
peers.ATTENTION, peers.INDEXER = {}, {}

if __name__ == "__main__":
    sys.exit(__main__.main())
