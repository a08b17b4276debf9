"""The sweep's speed-ups in SVG: a histogram of them all, over a row of dots for each operator."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from math import floor, log2

from ..datafile import Row
from ..svg import INK, MET, MISSED, Scale, document, text
from .report import SPEEDUP, name_of, summary

_NAMES, _PLOT, _MARGIN, _TOP, _BARS, _ROW = 190, 620, 54, 70, 110, 22
_BINS_PER_OCTAVE = 4


def distribution(rows: Sequence[Row]) -> str:
    """The rows must each have a speed-up."""
    ratios = [float(row[SPEEDUP]) for row in rows]
    scale = Scale(ratios, _NAMES, _PLOT)
    operators = list(dict.fromkeys(row["operator"] for row in rows))
    bottom = _TOP + _BARS + _ROW * len(operators) + 8
    parts = [text(8, 36, f"{summary(ratios)}. A ring is a step, and a dot a forward call.")]
    parts += [*scale.grid(_TOP, bottom), *_histogram(ratios, scale)]
    for index, operator in enumerate(operators):
        y = _TOP + _BARS + _ROW * index + _ROW // 2 + 8
        parts.append(text(_NAMES - 10, y + 4, operator, "end"))
        parts += [_dot(row, scale, y) for row in rows if row["operator"] == operator]
    caption = "Random calls: speed-up over the faster peer"
    return document(caption, _NAMES + _PLOT + _MARGIN, bottom + 8, parts)


def _histogram(ratios: Sequence[float], scale: Scale) -> Iterator[str]:
    counts = Counter(floor(_BINS_PER_OCTAVE * log2(ratio)) for ratio in ratios)
    base, tallest = _TOP + _BARS, max(counts.values())
    yield text(_NAMES - 10, base - _BARS // 2, "all calls", "end")
    yield f'<path d="M{_NAMES} {base}h{_PLOT}" stroke="{INK}"/>'
    for index, count in sorted(counts.items()):
        left, right = (scale.x(2 ** (edge / _BINS_PER_OCTAVE)) for edge in (index, index + 1))
        top = round(base - (_BARS - 16) * count / tallest, 1)
        colour = MISSED if index < 0 else MET
        yield f'<path d="M{left + 0.5} {base}V{top}H{right - 0.5}V{base}z" fill="{colour}"/>'
        label = text(round((left + right) / 2, 1), top - 3, str(count), "middle")
        yield f'<g font-size="9">{label}</g>'


def _dot(row: Row, scale: Scale, y: int) -> str:
    ratio, step = float(row[SPEEDUP]), row["pass"] == "step"
    colour = MISSED if ratio < 1 else MET
    return (
        f'<circle cx="{scale.x(ratio)}" cy="{y + (3 if step else -3)}" r="2.5" stroke="{colour}"'
        f' fill="{colour}" fill-opacity="{0 if step else 0.7}">'
        f"<title>{escape(name_of(row))}</title></circle>"
    )
