"""How a pooling tile's source is copied into scratch memory along one axis, with its padding."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .adaptive import AdaptiveWindow, AnyWindow
from .profile import ceil_div, round_up


@dataclass(frozen=True)
class Stage:
    """One spatial axis of the *source*: the input, or for the gradient the output.

    Each element of a tile combines some *terms*: the taps of its window, or for the gradient the
    windows over it. A grid step takes one `piece` of them. It fetches a `block` that lies inside
    the source, and puts it between two margins that stand for all that lies outside.
    """

    window: AnyWindow
    backward: bool
    tile: int
    piece: int
    alignment: int
    """Blocks start at multiples of this."""

    is_uneven: ClassVar[bool] = False
    """Whether each element has terms of its own, so that a strip takes one at a time."""

    @property
    def source(self) -> int:
        return self.window.outputs if self.backward else self.window.inputs

    @property
    def terms(self) -> int:
        if not self.backward:
            return self.window.size
        return 1 if self.source == 1 else ceil_div(self.window.span, self.window.stride)

    @property
    def steps(self) -> int:
        return ceil_div(self.terms, self.piece)

    @property
    def phases(self) -> int:
        """The gradient takes its tile in interleaved parts, whose neighbours read neighbours."""
        return min(self.window.stride, self.tile) if self.backward and self.source > 1 else 1

    @property
    def count(self) -> int:
        """The elements of the tile in one phase."""
        return ceil_div(self.tile, self.phases)

    def origin(self, tile: Any, step: Any) -> Any:
        """The first position that a grid step reads. The arguments may be traced."""
        w = self.window
        if not self.backward:
            return tile * self.tile * w.stride - w.padding + step * self.piece * w.dilation
        if self.source == 1:
            return 0
        return (tile * self.tile + w.padding) // w.stride - (step + 1) * self.piece + 1

    @property
    def run(self) -> int:
        """The stretch that one term reads for the whole tile."""
        if not self.backward:
            return (self.tile - 1) * self.window.stride + 1
        return 1 if self.source == 1 else self.count

    @property
    def reach(self) -> int:
        """The stretch that a grid step reads."""
        w = self.window
        if not self.backward:
            return self.run + (self.piece - 1) * w.dilation
        in_step = w.padding % w.stride == 0 and (self.tile % w.stride == 0 or self.tile == w.inputs)
        return self.run + self.piece - 1 + (self.phases > 1 and not in_step)

    @property
    def block(self) -> int:
        return min(self.source, round_up(self.reach + self.alignment - 1, self.alignment))

    @property
    def margins(self) -> tuple[int, int]:
        """None is longer than a run: a read that lies further out is moved up to the margin."""
        length = self.window.inputs if self.backward else self.window.outputs
        last_tile, steps = (length - 1) // self.tile, (0, self.steps - 1)
        before = -min(self.origin(0, step) for step in steps)
        after = max(self.origin(last_tile, step) for step in steps) + self.reach - self.source
        before, after = (max(0, min(margin, self.run)) for margin in (before, after))
        return round_up(before, self.alignment), after

    @property
    def length(self) -> int:
        """In the scratch."""
        return self.block + sum(self.margins)


@dataclass(frozen=True)
class AdaptiveStage(Stage):
    """No term lies outside the source, and the gradient is a pool like any other."""

    window: AdaptiveWindow

    is_uneven = True

    @property
    def reader(self) -> AdaptiveWindow:
        """The windows whose taps are the terms."""
        return self.window.transposed if self.backward else self.window

    @property
    def terms(self) -> int:
        return self.reader.most_taps

    @property
    def phases(self) -> int:
        return 1

    def origin(self, tile: Any, step: Any) -> Any:
        return self.reader.start(tile * self.tile) + step * self.piece

    @property
    def run(self) -> int:
        return ceil_div((self.tile - 1) * self.reader.inputs, self.reader.outputs) + 1

    @property
    def reach(self) -> int:
        return self.run + self.piece - 1

    @property
    def margins(self) -> tuple[int, int]:
        return 0, 0
