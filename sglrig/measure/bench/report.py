"""A run as a table, and two runs side by side."""

from collections.abc import Collection, Iterator, Sequence

from sglrig.measure.bench.results import Point, SyntheticRun

FAR_ABOVE = 1.5
SHORT_PROMPT = 2048
FIGURES = {
    "first_token_ms": "first token, ms",
    "per_token_ms": "per token, ms",
    "tokens_per_second": "tokens/s",
}


def table(run: SyntheticRun) -> str:
    rows = [
        [
            f"{point.counted_prompt_tokens}",
            f"{point.concurrency}",
            f"{point.first_token_ms:.0f} ({point.first_token_p99_ms:.0f})",
            f"{point.per_token_ms:.1f} ({point.per_token_p99_ms:.1f})",
            f"{point.tokens_per_second:.0f}",
        ]
        for point in run.points
    ]
    heads = ["prompt", "at once", "first token, ms (p99)", "per token, ms (p99)", "tokens/s"]
    return f"{run.label}\n{aligned([heads, *rows])}"


def shared_points(earlier: SyntheticRun, later: SyntheticRun) -> list[tuple[Point, Point]]:
    before = {point.load: point for point in earlier.points}
    return [(before[point.load], point) for point in later.points if point.load in before]


def comparison(earlier: SyntheticRun, later: SyntheticRun) -> str:
    rows = [
        [f"{now.prompt_tokens}", f"{now.concurrency}"]
        + [change(getattr(then, name), getattr(now, name)) for name in FIGURES]
        for then, now in shared_points(earlier, later)
    ]
    heads = ["prompt", "at once", *FIGURES.values()]
    return f"from {earlier.label}\nto   {later.label}\n{aligned([heads, *rows])}"


def slowdowns(earlier: SyntheticRun, later: SyntheticRun) -> Iterator[str]:
    """Warns of tokens that became slower.

    A short prompt at the least load shows the cost of one decode step, and little else.
    """
    short = [pair for pair in shared_points(earlier, later) if pair[1].prompt_tokens <= SHORT_PROMPT]
    for then, now in sorted(short, key=lambda pair: pair[1].load)[:1]:
        if (ratio := now.per_token_ms / then.per_token_ms) > FAR_ABOVE:
            yield (
                f"warning: at a short prompt a token takes {now.per_token_ms:.1f} ms, "
                f"{ratio:.1f} x the {then.per_token_ms:.1f} ms of {earlier.label}\n"
                "  help: look for other load, then for CUDA graphs or speculative decoding that are off, "
                "and a kernel that fell back"
            )


def change(then: float, now: float) -> str:
    return f"{then:.1f} -> {now:.1f} ({now / then:.2f} x)"


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = ()) -> str:
    """Lays out a table. The columns in `left` hold words, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if at in left else str.rjust for at in range(len(widths))]
    lines = ([pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)
