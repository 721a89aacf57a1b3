"""Serves some cases on one choice of kernels, and judges them."""

import json
import multiprocessing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sglrig_tiny_v4 import serving
from sglrig_tiny_v4.cases import Case


@dataclass(frozen=True)
class Verdict:
    kernels: str
    case: str
    faults: list[str]
    measures: dict[str, tuple[float, float]]  # the error, and the FP8 noise
    counts: dict[str, int]

    def __str__(self) -> str:
        ratios = {name: error / noise for name, (error, noise) in self.measures.items() if noise}
        worst = ", ".join(
            f"{kind} {max(own):.2f}"
            for kind in ("attention", "indexer", "log-probabilities")
            if (own := [ratio for name, ratio in ratios.items() if name.startswith(kind)])
        )
        detail = "; ".join(self.faults) or f"errors in units of the FP8 noise: {worst}"
        return f"{'FAIL' if self.faults else 'PASS'}  {self.kernels:<7}{self.case:<9}{detail}"


def check(
    checkpoint: Path,
    folder: Path,
    kernels: str,
    cases: Sequence[Case],
    on_card: bool,
    setup: serving.Setup | None = None,
) -> Iterator[Verdict]:
    """Yields a verdict for each case. They share one server, so they must have the same flags."""
    folder.mkdir(parents=True)
    server = multiprocessing.get_context("spawn").Process(
        target=serving.serve, args=(checkpoint, folder, kernels, cases, on_card, setup)
    )
    server.start()
    # These take seconds to import, which the server uses to start.
    from sglrig_tiny_v4.checkpoint import DEQUANTISED
    from sglrig_tiny_v4.comparison import Recording, compare
    from sglrig_tiny_v4.reference import Reference

    exact = checkpoint / DEQUANTISED if (checkpoint / DEQUANTISED).exists() else checkpoint
    reference = Reference(exact, rounds_queries=on_card and kernels == "stock")
    server.join()
    if not (folder / serving.REPLIES).exists():
        yield from (
            Verdict(kernels, case.name, ["SGLang did not serve: see its log above"], {}, {}) for case in cases
        )
        return
    replies = json.loads((folder / serving.REPLIES).read_text())
    ranks = [Recording(folder, rank) for rank in range(len(list(folder.glob("rank-*-step-000000.pt"))))]
    for case in cases:
        result = compare(reference, ranks, case.name, replies[case.name])
        faults = [
            f"{name} is off by {one.error:.3g}, and {one.allowed * one.noise:.3g} is allowed"
            for name, one in result.measures.items()
            if not one.passes
        ]
        wanted = ("rows", *case.shows, *(["graph replays"] if on_card else []))
        faults += [f"it had no {count}" for count in wanted if not result.counts[count]]
        measures = {name: (one.error, one.noise) for name, one in result.measures.items()}
        yield Verdict(kernels, case.name, faults + _strays(folder, kernels), measures, dict(result.counts))


def _strays(folder: Path, kernels: str) -> list[str]:
    """Names the calls that went to other kernels than those under test."""
    reports = [json.loads(path.read_text()) for path in folder.glob("kernels-*.json")]
    faults = [problem for report in reports for problem in report["problems"]]
    for what, wanted in {} if kernels == "stock" else {"attention": kernels, "indexer": "triton"}.items():
        served = {backend for report in reports for backend in report["served"].get(what, ())}
        if served != {wanted}:
            faults.append(
                f"{what} was served by {', '.join(sorted(served)) or 'no hook'}, and not by {wanted} alone"
            )
    return faults
