"""The parts of a drawing of speed-ups. Its colours read on a light page and on a dark one."""

from collections.abc import Iterable, Iterator
from html import escape
from math import ceil, floor, log2

INK, MET, MISSED = "#767f8b", "#2f8fd6", "#dd7a25"


class Scale:
    """A horizontal axis of powers of two, which spans the ratios and 1 to 2."""

    def __init__(self, ratios: Iterable[float], left: int, width: int) -> None:
        powers = [log2(ratio) for ratio in (1, 2, *ratios)]
        self.low, self.high = floor(min(powers)), ceil(max(powers))
        self.left, self.width = left, width

    def x(self, ratio: float) -> float:
        return round(self.left + self.width * (log2(ratio) - self.low) / (self.high - self.low), 1)

    def grid(self, top: int, bottom: int) -> Iterator[str]:
        for power in range(self.low, self.high + 1):
            x, opacity = self.x(2.0**power), 0.25 if power else 1
            yield f'<path d="M{x} {top - 4}V{bottom}" stroke="{INK}" opacity="{opacity}"/>'
            yield text(x, top - 10, f"{2.0**power:.3g}×", "middle")


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def document(caption: str, width: int, height: int, parts: Iterable[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' height="{height}" font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    heading = f'<g font-weight="bold">{text(8, 18, caption)}</g>'
    return "\n".join([opening, heading, *parts, "</svg>\n"])
