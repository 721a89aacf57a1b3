"""Runs the tiny V4 in real SGLang, on the card if there is one, against transformers."""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from sglrig_tiny_v4.cases import CASES
from sglrig_tiny_v4.check import check


def main() -> int:
    import torch

    from sglrig_tiny_v4.checkpoint import write_checkpoint

    on_card, plain = torch.cuda.is_available(), [name for name, case in CASES.items() if not case.flags]
    parser = argparse.ArgumentParser(prog="python -m sglrig_tiny_v4", description=__doc__)
    backends = ["stock", "triton", "cuda"]
    parser.add_argument("--kernels", nargs="+", choices=backends, default=backends if on_card else ["triton"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=plain if on_card else ["short"])
    parser.add_argument("--json", action="store_true", help="print each verdict with its figures")
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(checkpoint := Path(scratch, "tiny-v4"))
        for kernels in dict.fromkeys(options.kernels):
            for _, group in groupby(
                (CASES[name] for name in dict.fromkeys(options.cases)), lambda one: one.flags
            ):
                cases = list(group)
                for verdict in check(
                    checkpoint, Path(scratch, kernels, cases[0].name), kernels, cases, on_card
                ):
                    print(json.dumps(asdict(verdict)) if options.json else verdict, flush=True)
                    failed |= bool(verdict.faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
