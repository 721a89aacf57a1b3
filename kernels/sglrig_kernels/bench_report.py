"""A benchmark's points as Markdown, with each goal's ratio, and as an SVG plot."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from statistics import geometric_mean

from sglrig_kernels.bench import OURS, Point

_COLOURS = {
    "cuda": "#0072b2",
    "triton": "#009e73",
    "SGLang Triton": "#d55e00",
    "FlashInfer": "#cc79a7",
    "FlashMLA": "#e69f00",
}
_PANEL, _MARGIN = 180, 50


def markdown(title: str, points: Sequence[Point], copy_rate: float | None) -> str:
    lines = [f"# {title}", "", "| against | goal | measured |", "|---|---|---|"]
    lines += [
        f"| {name} | {goal} | {'not measured' if got is None else f'{got:.2f}'} |"
        for name, goal, got in goals(points, copy_rate)
    ]
    for group in filter(None, ([p for p in points if p.heads], [p for p in points if not p.heads])):
        names = list(dict.fromkeys(name for point in group for name in point.times if _time(point, name)))
        lines += [
            "",
            f"| microseconds | heads | rows | {' | '.join(names)} |",
            "|---" * (3 + len(names)) + "|",
        ]
        for point in group:
            cells = (f"{time:.1f}" if (time := _time(point, name)) else "-" for name in names)
            lines.append(f"| {point.layer} | {point.heads or '-'} | {point.rows} | {' | '.join(cells)} |")
    reasons = {name: time for point in points for name, time in point.times.items() if isinstance(time, str)}
    lines += [
        "",
        *(f"- {name} did not run everywhere: {' '.join(why.split())}" for name, why in reasons.items()),
    ]
    return "\n".join(lines) + "\n"


def goals(points: Sequence[Point], copy_rate: float | None) -> Iterator[tuple[str, str, float | None]]:
    """Each ratio takes our fastest variant."""
    attention, indexer = [p for p in points if p.heads], [p for p in points if not p.heads]

    def leads(peer: str, among: Sequence[Point]) -> list[float]:
        return [theirs / ours for p in among if (theirs := _time(p, peer)) and (ours := _ours(p))]

    def mean(ratios: list[float]) -> float | None:
        return geometric_mean(ratios) if ratios else None

    few, many = [p for p in attention if (p.heads or 0) <= 32], [p for p in attention if p.heads == 64]
    large = [p for p in attention if p.rows >= 64 and (p.heads or 0) <= 16]
    narrow, wide = ([p for p in indexer if p.layer == indexer[end].layer] for end in (0, -1))
    growths = [
        b / a
        for x, y in zip(narrow, wide, strict=False)
        if x is not y and (a := _ours(x)) and (b := _ours(y))
    ]
    yield "SGLang Triton, geometric mean", "10", mean(leads("SGLang Triton", attention))
    yield "SGLang Triton, at worst", "3", min(leads("SGLang Triton", attention), default=None)
    yield "FlashMLA, 32 heads or fewer, at worst", "1", min(leads("FlashMLA", few), default=None)
    yield "FlashMLA, 64 heads", "0.8", mean(leads("FlashMLA", many))
    yield "FlashInfer", "1.3", mean(leads("FlashInfer", attention))
    shares = [p.least_bytes / ours / copy_rate for p in large if copy_rate and (ours := _ours(p))]
    yield "copy bandwidth, 64 rows or more, 16 heads or fewer", "0.75", mean(shares)
    yield "SGLang's torch indexer, at the largest maximum context", "17", mean(leads("SGLang torch", wide))
    yield (
        "our indexer's time, largest over smallest maximum context",
        "1.1 at most",
        max(growths, default=None),
    )


def svg(title: str, points: Sequence[Point]) -> str:
    """A panel for each layer and head count: time over rows, on log axes. Ours are the best variants."""
    points = [point for point in points if point.heads]
    layers, heads, rows = (
        list(dict.fromkeys(getattr(p, key) for p in points)) for key in ("layer", "heads", "rows")
    )
    times = [time for p in points for name in p.times if (time := _time(p, name))] or [1.0]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
    cell, parts = _PANEL + _MARGIN, [_text(_MARGIN, 16, f"{title}: microseconds over rows")]
    parts += [
        _text(_MARGIN + 90 * at, 32, name, colour) for at, (name, colour) in enumerate(_COLOURS.items())
    ]

    def x(size: int) -> float:
        return _PANEL * math.log(size) / math.log(max([*rows, 2]))

    def y(time: float) -> float:
        return _PANEL * (high - math.log10(time)) / (high - low)

    for down, layer in enumerate(layers):
        for across, count in enumerate(heads):
            parts.append(f'<g transform="translate({_MARGIN + across * cell} {10 + _MARGIN + down * cell})">')
            parts.append(f'<rect width="{_PANEL}" height="{_PANEL}" fill="none" stroke="#999"/>')
            parts += [
                _text(0, -5, f"{layer}, {count} heads"),
                *(_text(x(n) - 4, _PANEL + 14, str(n)) for n in rows),
            ]
            parts += [_text(-34, y(10**power) + 4, f"1e{power}") for power in range(low, high + 1)]
            own = [p for p in points if (p.layer, p.heads) == (layer, count)]
            for name, colour in _COLOURS.items():
                line = " ".join(f"{x(p.rows):.1f},{y(time):.1f}" for p in own if (time := _fastest(p, name)))
                parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
            parts.append("</g>")
    size = f'width="{_MARGIN + max(len(heads), 2) * cell}" height="{_MARGIN + len(layers) * cell}"'
    style = "font: 11px sans-serif; background: white"
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="{style}">', *parts, "</svg>\n"])


def _text(x: float, y: float, text: str, colour: str = "black") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}">{escape(text)}</text>'


def _time(point: Point, name: str) -> float | None:
    time = point.times.get(name)
    return time if isinstance(time, float) else None


def _fastest(point: Point, backend: str) -> float | None:
    own = (name for name in point.times if name.partition("/")[0] == backend)
    return min(filter(None, (_time(point, name) for name in own)), default=None)


def _ours(point: Point) -> float | None:
    return min(filter(None, (_time(point, name) for name in OURS)), default=None)
