"""The ratios as an SVG chart: a bar from 1x to each median, on a logarithmic axis, with its spread."""

import math
from collections.abc import Sequence
from html import escape
from statistics import median

from bench.rounds import Comparison

_LABELS, _PLOT, _ROW, _TOP = 640, 300, 22, 34


def draw(comparisons: Sequence[Comparison]) -> str:
    powers = [math.log2(ratio) for comparison in comparisons for ratio in comparison.ratios]
    low, high = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))
    width, height = _LABELS + _PLOT + 60, _TOP + _ROW * len(comparisons) + 10

    def x(ratio: float) -> int:
        return round(_LABELS + _PLOT * (math.log2(ratio) - low) / (high - low))

    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for tick in (2.0**power for power in range(low, high + 1)):
        shapes.append(f'<path d="M{x(tick)} {_TOP - 8}V{height - 8}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        shapes.append(f'<text x="{x(tick)}" y="{_TOP - 14}" text-anchor="middle">{tick:g}x</text>')
    for row, comparison in enumerate(comparisons):
        y, ratios, ratio = _TOP + _ROW * row + _ROW // 2, comparison.ratios, median(comparison.ratios)
        label = escape(f"{comparison.metric.title}, against {comparison.peer}".replace("`", ""))
        shapes += [
            f'<text x="{_LABELS - 10}" y="{y + 4}" text-anchor="end">{label}</text>',
            f'<path d="M{x(1)} {y}H{x(ratio)}" stroke-width="14" stroke="{"#4a90c9" if ratio >= 1 else "#e0823d"}"/>',
            f'<path d="M{x(min(ratios))} {y}H{x(max(ratios))}" stroke="#222"/>',
            f'<text x="{x(max(1, *ratios)) + 6}" y="{y + 4}">{ratio:.2f}x</text>',
        ]
    frame = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
    return "\n".join([opening, *shapes, "</svg>\n"])
