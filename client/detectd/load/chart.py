"""A sweep as an SVG chart of latency against throughput."""

import math
from collections.abc import Sequence
from xml.sax.saxutils import escape

from detectd.load.report import Report

LEFT, RIGHT, TOP, BOTTOM = 70, 690, 60, 380
LINES = {"p50": "#0072b2", "p95": "#009e73", "p99": "#d55e00"}


def chart(reports: Sequence[Report], title: str) -> str:
    """Each point of the p99 line is marked with its concurrency or rate."""
    runs = [report for report in reports if report.latency_ms]
    across = _ticks(max(run.throughput for run in runs))
    up = _ticks(max(run.latency_ms["p99"] for run in runs))

    def x(throughput: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * throughput / across[-1], 1)

    def y(latency: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * latency / up[-1], 1)

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        _text(LEFT, 24, title, 'font-size="15" font-weight="bold"'),
        _text(LEFT, TOP - 14, "latency, ms"),
        _text((LEFT + RIGHT) / 2, BOTTOM + 42, "images a second", 'text-anchor="middle"'),
    ]
    for tick in across:
        shapes.append(f'<path d="M{x(tick)} {TOP}V{BOTTOM}" stroke="#e3e3e3"/>')
        shapes.append(_text(x(tick), BOTTOM + 18, f"{tick:,g}", 'text-anchor="middle"'))
    for tick in up:
        shapes.append(f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#e3e3e3"/>')
        shapes.append(_text(LEFT - 8, y(tick) + 4, f"{tick:,g}", 'text-anchor="end"'))
    for place, (name, colour) in enumerate(LINES.items()):
        points = [(x(run.throughput), y(run.latency_ms[name])) for run in runs]
        path = " ".join(f"{a},{b}" for a, b in points)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [f'<circle cx="{a}" cy="{b}" r="3.5" fill="{colour}"/>' for a, b in points]
        shapes.append(_text(RIGHT - 140 + 50 * place, TOP - 14, f"● {name}", f'fill="{colour}"'))
    for run in runs:
        mark = f"{run.rate:g}/s" if run.rate else str(run.concurrency)
        at = x(run.throughput) - 6, y(run.latency_ms["p99"]) - 6
        shapes.append(_text(*at, mark, 'text-anchor="end" font-size="11"'))
    root = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 436" font-family="sans-serif"'
    return "\n".join([f'<svg {root} font-size="13">', *shapes, "</svg>\n"])


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def _ticks(highest: float) -> list[float]:
    """Round numbers from zero to just past `highest`."""
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 6))
    step = next(unit * times for times in (1, 2, 5, 10) if 6 * unit * times >= highest)
    return [step * index for index in range(math.floor(highest / step) + 2)]
