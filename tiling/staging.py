"""Plans how a TPU brings what a pooling tile reads into scratch, with the padding around it."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .profile import Profile, Shape, ceil_div, round_up
from .window import Window

if TYPE_CHECKING:
    from .pooling import PoolProblem

_WIDE_BYTES = 4
_LEAST_PIECE_BYTES = 1 << 20
"""A window is never cut into pieces smaller than this, which wouldn't repay their grid steps."""
_STRIP_VECTORS = 16
"""Two values of this size, and what they are compared with, stay in registers."""


@dataclass(frozen=True)
class Stage:
    """One spatial axis of the *source*: the input, or for the gradient the output.

    Each element of a tile combines some *terms*: the taps of its window, or for the gradient the
    windows over it. A grid step takes one `piece` of them. It fetches a `block` that lies inside
    the source, and puts it between two margins that stand for all that lies outside.
    """

    window: Window
    backward: bool
    tile: int
    piece: int
    alignment: int
    """Blocks start at multiples of this."""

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


def stages(problem: "PoolProblem", profile: Profile, tile: Shape, pieces: Shape) -> list[Stage]:
    alignments = profile.multiples(len(tile), problem.itemsize)
    sides = zip(problem.windows, tile[1:4], pieces, alignments[1:4], strict=True)
    return [Stage(window, problem.backward, *sizes) for window, *sizes in sides]


def scratch_bytes(problem: "PoolProblem", profile: Profile, tile: Shape, pieces: Shape) -> int:
    """Of the blocks, which are double-buffered, and of the widened copies, which are not."""
    space = stages(problem, profile, tile, pieces)
    block = (tile[0], *(stage.block for stage in space), tile[4])
    widened = [(tile[0], *(stage.length for stage in space), tile[4])]
    pooled, unpooled = tile, block
    if problem.backward:
        pooled, unpooled = block, tile
        widened = [*widened * 2, (tile[0], *(s.phases * s.count for s in space), tile[4])]
    return (
        profile.footprint(pooled, problem.itemsize + problem.index_itemsize)
        + profile.footprint(unpooled, problem.itemsize)
        + sum(profile.footprint(shape, _WIDE_BYTES) for shape in widened) // 2
    )


def choose_pieces(problem: "PoolProblem", profile: Profile) -> Shape:
    """All the terms, if the smallest tile can hold them.

    Else depth is cut down first, then height, then width, which keeps the taps in their order.
    """
    shape = problem.input_shape if problem.backward else problem.output_shape
    tile = tuple(map(min, shape, profile.multiples(len(shape), problem.itemsize)))
    budget = max(profile.scratch_bytes, _LEAST_PIECE_BYTES)
    space = stages(problem, profile, tile, (1, 1, 1))
    pieces = [stage.terms for stage in space]
    for axis, stage in enumerate(space):

        def overflows(piece: int, axis: int = axis) -> bool:
            resized = (*pieces[:axis], piece, *pieces[axis + 1 :])
            return scratch_bytes(problem, profile, tile, resized) > budget

        if not overflows(stage.terms):
            break
        fitting = bisect_left(range(1, min(stage.terms, budget)), True, key=overflows)
        # A piece that spans less than a stride would have the same inputs fetched at every step.
        strided = stage.tile > 1 and not stage.backward
        least = ceil_div(stage.window.stride, stage.window.dilation) if strided else 1
        pieces[axis] = min(stage.terms, max(fitting, least))
    return tuple(pieces)


def choose_strip(profile: Profile, tile: Shape, space: list[Stage]) -> Shape:
    """The part of one phase of a tile that is held in registers at a time. It takes whole rows."""
    *outer, row = (tile[0], *(stage.count for stage in space))
    room = _STRIP_VECTORS // ceil_div(row, profile.block[0])
    strip: Shape = (row, tile[4])
    for length in reversed(outer):
        side = ceil_div(length, ceil_div(length, max(1, room)))
        strip, room = (side, *strip), room // side
    return strip
