"""Runs the tiny V4 in real SGLang, on the card if there is one, against transformers."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from itertools import groupby, product
from pathlib import Path

from sglrig_tiny_v4.cases import CASES
from sglrig_tiny_v4.check import Verdict, check


def main() -> int:
    import torch

    from sglrig_kernels import ampere
    from sglrig_tiny_v4.checkpoint import write_checkpoint

    on_card, plain = torch.cuda.is_available(), [name for name, case in CASES.items() if not case.flags]
    parser = argparse.ArgumentParser(prog="python -m sglrig_tiny_v4", description=__doc__)
    parser.add_argument("--ampere", action="store_true", help="take the Ampere route on any card")
    parser.add_argument("--kernels", nargs="+", choices=("stock", "triton", "cuda"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=plain if on_card else ["short"])
    parser.add_argument("--json", action="store_true", help="print each verdict with its figures")
    options = parser.parse_args()
    os.environ.update({ampere.SWITCH: "1"} if options.ampere else {})
    on_the_route = ampere.is_taken()  # which has no stock, and is for the quantised weights
    if on_the_route and "stock" in (options.kernels or ()):
        parser.error("--kernels stock: SGLang has none of its own on the Ampere route")
    backends = ["cuda", "triton"] if on_the_route else ["stock", "triton", "cuda"]
    verdicts: list[Verdict] = []
    chosen = [CASES[name] for name in dict.fromkeys(options.cases)]
    servers = [list(cases) for _, cases in groupby(chosen, lambda case: case.flags)]
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(checkpoint := Path(scratch, "tiny-v4"), quantised=on_the_route)
        for kernels, cases in product(
            dict.fromkeys(options.kernels or (backends if on_card else ["triton"])), servers
        ):
            print(f"Serving {', '.join(one.name for one in cases)} on {kernels} kernels", file=sys.stderr)
            verdicts += check(checkpoint, Path(scratch, kernels, cases[0].name), kernels, cases, on_card)
    for verdict in verdicts:  # after all of SGLang's own output
        print(json.dumps(asdict(verdict)) if options.json else verdict)
    return int(any(verdict.faults for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
