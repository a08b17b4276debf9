"""A bar chart of the speed-ups of a section's cases."""

from collections.abc import Sequence

from .measure import Measurement
from .svg import MET, MISSED, Scale, document, text

_NAMES, _BARS, _MARGIN, _TOP, _ROW = 380, 420, 64, 52, 20


def chart(title: str, results: Sequence[Measurement]) -> str:
    """Bars start at the faster peer's speed."""
    rows = [(r, r.speedup, max(r.case.target.speedups.values())) for r in results if r.speedup]
    scale = Scale((ratio for _, *pair in rows for ratio in pair if ratio), _NAMES, _BARS)
    width, bottom = _NAMES + _BARS + _MARGIN, _TOP + _ROW * len(rows)
    parts = [*scale.grid(_TOP, bottom)]
    for index, (result, speedup, target) in enumerate(rows):
        y = _TOP + _ROW * index + _ROW // 2
        colour = MISSED if result.met is False else MET
        bar = f'd="M{scale.x(1)} {y}H{scale.x(speedup)}" stroke="{colour}" stroke-width="12"'
        parts.append(text(_NAMES - 10, y + 4, result.case.name, "end"))
        parts.append(f"<path {bar}/>")
        parts.append(text(width - 8, y + 4, f"{speedup:.2f}×", "end"))
        if target:
            parts.append(
                f'<path d="M{scale.x(target)} {y - 5}l4 5-4 5-4-5z" fill="#fff" stroke="#333"/>'
            )
    caption = (
        f"{title}: speed-up over the faster peer. Diamonds mark the targets; a miss is orange."
    )
    return document(caption, width, bottom + 8, parts)
