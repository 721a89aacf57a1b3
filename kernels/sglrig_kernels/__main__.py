"""python -m sglrig_kernels tune | bench | cost"""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import torch

from sglrig_kernels import ampere, bench, bench_report, server, stock, timing, tune
from sglrig_kernels.calls import MAX_HEADS
from sglrig_kernels.cuda.build import TARGETS
from sglrig_kernels.home import write_json
from sglrig_kernels.isolation import IsolatedRunner
from sglrig_kernels.table import FORCED, MODE, Key, Table, key_for
from sglrig_kernels.workloads import DRAFT_TOKENS, Workloads

RESULTS_FORMAT = 1
_NEEDED_GIB = 12
_ALL_HEADS = [8, 16, 32, 64]
_MOST_ROWS = 8192


def run_tune(options: argparse.Namespace) -> int:
    deadline, device = time.monotonic() + options.seconds, _device(options)
    if not stock.place_of("attention"):
        sys.exit("error: tuning compares with SGLang's own kernels, and no SGLang with them is installed")
    options.mode = os.environ.get(MODE, "auto")  # adopting the server turns the plugin off
    own_heads = [server.adopt(options.server)] if options.server else _ALL_HEADS
    cards = _one_of_each_model() if options.server and device.type == "cuda" else [device]
    finished = [_tune_on(card, options.heads or own_heads, deadline, options) for card in cards]
    return int(not all(finished))


def _tune_on(device: torch.device, heads: list[int], deadline: float, options: argparse.Namespace) -> bool:
    table, finished = Table.load(key_for(device, options.mode)), True
    only = options.mode if options.mode in FORCED else None

    def report() -> None:
        if options.report:
            summary = {"path": str(table.path), "key": table.key, "has_winners": table.has_winners}
            write_json(options.report / f"kernels-card-{device.index or 0}.json", summary)

    def pending(contests: Iterator[tune.Contest]) -> Iterator[tune.Contest]:
        for one in contests:  # with --if-missing, it goes on where an earlier run's time ran out
            if not (options.if_missing and str(one.rows) in table.winners.get(one.shape, {})):
                report()  # this process may be ended at any time
                yield one

    if heads := [count for count in heads if not (options.if_missing and count in table.heads)]:
        by_time = tune.fastest if ampere.is_taken() else tune.winner
        choose = tune.first_right if options.rehearse or only else by_time
        with closing(_runner(device)) as runner:
            contests = pending(tune.contests(runner.workloads, heads, runner, only))
            finished = tune.tune(table, contests, deadline - time.monotonic(), runner.lost, choose)
        for name, why in runner.lost.items():
            print(f"warning: {name} serves no shape, because {why}", file=sys.stderr)
        if finished:
            table.heads = sorted({*table.heads, *heads})
            table.save()
    report()
    failures = list(table.failures()) if ampere.is_taken() else []
    for failure in failures:
        print(f"error: no kernel passed the check for {failure}", file=sys.stderr)
    rest = "The default variant" if ampere.is_taken() else "Stock"
    print(
        f"Table complete: {table.path}"
        if finished
        else f"Time ran out. {rest} serves what {table.path} lacks"
    )
    return finished and not failures


def _one_of_each_model() -> list[torch.device]:
    """A server's cards may be of several editions, and each rank reads the table of its own."""
    cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    models = [key_for(card)["card"] for card in cards]
    return [cards[models.index(model)] for model in dict.fromkeys(models)]


def run_bench(options: argparse.Namespace) -> int:
    device, deadline = _device(options), time.monotonic() + options.seconds
    grid = bench.REHEARSAL if options.rehearse else bench.Grid()
    grid = replace(grid, heads=options.heads or grid.heads, rows=options.rows or grid.rows)
    key, points = key_for(device), []
    with closing(_runner(device)) as runner:
        title = "A rehearsal on the CPU, whose times mean nothing" if options.rehearse else str(key["card"])
        if runner.workloads.draft_tokens > 1:
            title += f", with {runner.workloads.draft_tokens} draft tokens"
        copied = runner.run("copy", timing.copy_bytes_per_microsecond)
        copy_rate = copied if isinstance(copied, float) else None
        for point in bench.measure(runner.workloads, grid, runner):
            points.append(point)
            _save_results(options.out, title, key, copy_rate, points)
            if time.monotonic() > deadline:
                print(f"warning: the time ran out after {len(points)} shapes", file=sys.stderr)
                break
    print(bench_report.markdown(title, points, copy_rate))
    ours = [name for name in bench.OURS if name.startswith("triton") or not options.rehearse]
    return int(any(isinstance(point.times.get(name), str) for point in points for name in ours))


def run_cost(options: argparse.Namespace) -> int:
    os.environ["TRITON_INTERPRET"] = "0"  # Triton cannot compile where it interprets
    from sglrig_kernels import cost
    from sglrig_kernels.cost import prefill

    costs, faults = cost.survey(options.sm, options.heads)
    if options.prefill and not any(backend.startswith("cuda") for backend, _ in faults):
        rows = prefill.survey(costs)
        print(json.dumps(list(map(asdict, rows)), indent=1) if options.json else prefill.markdown(rows))
    else:
        print(json.dumps(list(map(asdict, costs)), indent=1) if options.json else cost.markdown(costs))
    for (backend, sm), why in faults.items():
        print(f"{backend} is not counted for sm_{sm}: {why}", file=sys.stderr)
    return int(any(backend in bench.OURS for backend, _ in faults))


def _save_results(
    folder: Path, title: str, key: Key, copy_rate: float | None, points: Sequence[bench.Point]
) -> None:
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
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f".{name}").write_text(text)
        (folder / f".{name}").replace(folder / name)


def _device(options: argparse.Namespace) -> torch.device:
    if options.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    elif not torch.cuda.is_available():
        options.parser.error("this needs a CUDA card. --rehearse tries the steps on the CPU")
    return torch.device("cpu" if options.rehearse else "cuda")


def _runner(device: torch.device) -> IsolatedRunner:
    """Returns a runner for a free card. Another process would spoil the times, or run out of memory."""
    tokens = os.environ.get(DRAFT_TOKENS, "1")
    if not tokens.isdecimal() or not int(tokens):
        sys.exit(f"error: {DRAFT_TOKENS} is {tokens!r}: use a whole number from 1")
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        if free < max(_NEEDED_GIB * 2**30, total / 2):
            sys.exit(f"error: the card is in use: {free / 2**30:.0f} of {total / 2**30:.0f} GiB are free")
    return IsolatedRunner(Workloads(device, int(tokens)))


def _count_up_to(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between 1 and {most}")
        return int(text)

    return count


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sglrig_kernels")
    verbs = parser.add_subparsers(required=True)
    tuner = verbs.add_parser(
        "tune", help="check and time each variant beside SGLang's, and store the winners"
    )
    tuner.add_argument("--if-missing", action="store_true", help="do nothing if a valid table exists")
    tuner.add_argument(
        "--report", type=Path, help="a folder in which to say which tables the ranks should read"
    )
    tuner.add_argument(
        "server", nargs="*", metavar="-- FLAG", help="those of `sglang serve`, to tune for that server"
    )
    bencher = verbs.add_parser("bench", help="time the variants and their peers")
    bencher.add_argument("--out", type=Path, default=Path(), help="the folder for the table and the plot")
    bencher.add_argument("--rows", type=_count_up_to(_MOST_ROWS), nargs="+", help="attention's batch sizes")
    modeller = verbs.add_parser("cost", help="model what limits each compiled kernel; it needs no card")
    modeller.add_argument("--sm", type=int, nargs="+", choices=TARGETS, default=TARGETS, help="the targets")
    modeller.add_argument("--prefill", action="store_true", help="for a query row among its neighbours")
    modeller.add_argument("--json", action="store_true", help="print a list of objects")
    for verb, run, heads in (
        (tuner, run_tune, None),
        (bencher, run_bench, None),
        (modeller, run_cost, [16]),
    ):
        verb.add_argument("--heads", type=_count_up_to(MAX_HEADS), nargs="+", default=heads, help="64 / TP")
        verb.set_defaults(run=run, parser=parser)
    for verb, seconds in ((tuner, 240), (bencher, math.inf)):
        verb.add_argument("--seconds", type=float, default=seconds, help="start no shape after this")
        verb.add_argument("--rehearse", action="store_true", help="a few shapes, on the CPU")
    options = parser.parse_args()
    return int(options.run(options))


if __name__ == "__main__":
    sys.exit(main())
