"""python -m sglrig_kernels tune | bench"""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

import torch

from sglrig_kernels import bench, bench_report, stock, timing, tune
from sglrig_kernels.table import Table, key_for
from sglrig_kernels.workloads import Workloads

RESULTS_FORMAT = 1
_NEEDED_GIB = 12


def run_tune(options: argparse.Namespace, device: torch.device) -> int:
    table = Table.load(key_for(device))
    heads = [count for count in options.heads if not (options.if_missing and count in table.heads)]
    if not heads:
        print(f"Table complete: {table.path}")
        return 0
    if not stock.place_of("attention"):
        sys.exit("error: tuning compares with SGLang's own kernels, and no SGLang with them is installed")
    _need_a_free_card(device)
    contests = tune.contests(Workloads(device), heads)
    if options.if_missing:  # it goes on where an earlier run's time ran out
        contests = (one for one in contests if str(one.rows) not in table.winners.get(one.shape, {}))
    finished = tune.tune(table, contests, options.seconds)
    if finished:
        table.heads = sorted({*table.heads, *heads})
        table.save()
    print(
        f"Table complete: {table.path}" if finished else f"Time ran out. Stock serves what {table.path} lacks"
    )
    return 0 if finished else 1


def run_bench(options: argparse.Namespace, device: torch.device) -> int:
    _need_a_free_card(device)
    workloads, key = Workloads(device), key_for(device)
    points = list(bench.measure(workloads, bench.REHEARSAL if options.rehearse else bench.Grid()))
    copy_rate = timing.copy_bytes_per_microsecond(workloads)
    title = "A rehearsal on the CPU, whose times mean nothing" if options.rehearse else str(key["card"])
    results = {
        "format": RESULTS_FORMAT,
        "key": key,
        "copy_bytes_per_us": copy_rate,
        "points": list(map(asdict, points)),
    }
    files = {
        "kernels.json": json.dumps(results, indent=1),
        "kernels.md": bench_report.markdown(title, points, copy_rate),
        "kernels.svg": bench_report.svg(title, points),
    }
    options.out.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (options.out / name).write_text(text)
    print(files["kernels.md"])
    ours = ("triton",) if options.rehearse else bench.OURS
    return int(any(isinstance(point.times.get(name), str) for point in points for name in ours))


def _need_a_free_card(device: torch.device) -> None:
    """Another process would spoil the times, and could run out of memory."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        if free < max(_NEEDED_GIB * 2**30, total / 2):
            sys.exit(f"error: the card is in use: {free / 2**30:.0f} of {total / 2**30:.0f} GiB are free")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sglrig_kernels")
    verbs = parser.add_subparsers(required=True)
    tuner = verbs.add_parser(
        "tune", help="check and time each backend beside SGLang's, and store the winners"
    )
    tuner.add_argument("--heads", type=int, nargs="+", default=[8, 16, 32, 64], help="64 / TP")
    tuner.add_argument("--seconds", type=float, default=240, help="start no shape after this")
    tuner.add_argument("--if-missing", action="store_true", help="do nothing if a valid table exists")
    bencher = verbs.add_parser("bench", help="time the backends and their peers")
    bencher.add_argument("--out", type=Path, default=Path(), help="the folder for the table and the plot")
    for verb, run in ((tuner, run_tune), (bencher, run_bench)):
        verb.add_argument("--rehearse", action="store_true", help="a few shapes, on the CPU")
        verb.set_defaults(run=run)
    options = parser.parse_args()
    if options.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    elif not torch.cuda.is_available():
        parser.error("this needs a CUDA card. --rehearse tries the steps on the CPU")
    torch.manual_seed(0)
    return int(options.run(options, torch.device("cpu" if options.rehearse else "cuda")))


sys.exit(main())
