"""A bar chart of speed-ups, in SVG. Its colours read on a light page and on a dark one."""

from collections.abc import Sequence
from html import escape
from math import ceil, floor, log2

from .measure import Measurement

_INK, _MET, _MISSED = "#767f8b", "#2f8fd6", "#dd7a25"
_NAMES, _BARS, _MARGIN, _TOP, _ROW = 380, 420, 64, 52, 20


def chart(title: str, results: Sequence[Measurement]) -> str:
    """Bars start at the faster peer's speed, on a scale of powers of two."""
    rows = [(r, r.speedup, max(r.case.target.speedups.values())) for r in results if r.speedup]
    ratios = [1, 2, *(ratio for _, *pair in rows for ratio in pair if ratio)]
    low, high = floor(log2(min(ratios))), ceil(log2(max(ratios)))
    width, bottom = _NAMES + _BARS + _MARGIN, _TOP + _ROW * len(rows)

    def x_of(ratio: float) -> float:
        return round(_NAMES + _BARS * (log2(ratio) - low) / (high - low), 1)

    caption = (
        f"{title}: speed-up over the faster peer. Diamonds mark the targets; a miss is orange."
    )
    parts = [_text(8, 18, caption, 'font-weight="bold"')]
    for power in range(low, high + 1):
        x, opacity = x_of(2.0**power), 0.25 if power else 1
        parts.append(f'<path d="M{x} {_TOP - 4}V{bottom}" stroke="{_INK}" opacity="{opacity}"/>')
        parts.append(_text(x, _TOP - 10, f"{2.0**power:.3g}×", 'text-anchor="middle"'))
    for index, (result, speedup, target) in enumerate(rows):
        y = _TOP + _ROW * index + _ROW // 2
        colour = _MISSED if result.met is False else _MET
        bar = f'd="M{x_of(1)} {y}H{x_of(speedup)}" stroke="{colour}" stroke-width="12"'
        parts.append(_text(_NAMES - 10, y + 4, result.case.name, 'text-anchor="end"'))
        parts.append(f"<path {bar}/>")
        parts.append(_text(width - 8, y + 4, f"{speedup:.2f}×", 'text-anchor="end"'))
        if target:
            parts.append(
                f'<path d="M{x_of(target)} {y - 5}l4 5-4 5-4-5z" fill="#fff" stroke="#333"/>'
            )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 8}"'
        f' width="{width}" height="{bottom + 8}" font-family="sans-serif" font-size="12"'
        f' fill="{_INK}">\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
