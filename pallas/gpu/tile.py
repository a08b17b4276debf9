"""Index arithmetic inside a kernel. All of it is in int32, whether or not x64 is on."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...tiling.profile import Shape
from .memory import Mask, all_of

T = TypeVar("T")
Index = Array | int

_VECTOR_BYTES = 16
_REGISTER_BYTES = 4


def quotient(dividend: Array, divisor: int) -> Array:
    """Rounds toward zero, which is cheaper than `//`."""
    return dividend if divisor == 1 else lax.div(dividend, np.int32(divisor))


def unravel(index: Any, sizes: Shape) -> list[Index]:
    """The digits of `index`, in the mixed radix `sizes`."""
    digits: list[Index] = [0] * len(sizes)
    axes = [axis for axis, size in enumerate(sizes) if size > 1]
    for axis in reversed(axes[1:]):
        digits[axis] = lax.rem(index, np.int32(sizes[axis]))
        index = quotient(index, sizes[axis])
    if axes:
        digits[axes[0]] = index
    return digits


def ravel(digits: Iterable[Index], sizes: Shape) -> Any:
    """The inverse of `unravel`. An axis of size 1 is broadcast: its digit is ignored."""
    index: Any = 0
    for digit, size in zip(digits, sizes, strict=True):
        if size > 1:
            index = digit if isinstance(index, int) and not index else index * size + digit
    return index


def share(items: int, takers: int, taker: Index) -> tuple[Index, Index]:
    """Where one taker's run of the items starts, and its length: the planner's `share`, traced."""
    each, extra = divmod(items, takers)
    if not extra:
        return taker * each, each
    return taker * each + jnp.minimum(taker, extra), each + jnp.less(taker, extra).astype(np.int32)


def repeat(times: Index, step: Callable[[Any, T], T], state: T) -> T:
    """A loop that is never unrolled, so its length does not affect the time to compile."""
    if isinstance(times, int) and times == 1:
        return step(0, state)
    # Given plain integers, `fori_loop` would count in int64 under x64.
    return lax.fori_loop(lax.full((), 0, np.int32), lax.full((), times, np.int32), step, state)


class Tile:
    """The box of `sides` at one `position` of the grid over `shape`, with a lane for each element.

    Values have an axis only for the sides longer than 1. One that does not vary along a side has
    length 1 there, so that index arithmetic is done once for a whole row or column.
    """

    def __init__(self, shape: Shape, sides: Shape, position: Sequence[Index]) -> None:
        self.shape, self.sides, self.position = shape, sides, position
        self._spread = [axis for axis, side in enumerate(sides) if side > 1] or [0]
        self.coordinates = [self._coordinate(axis) for axis in range(len(shape))]

    def lanes(self, shape: Shape | None = None) -> Shape:
        """The shape of the tile's part of an array, which has length 1 where it is broadcast."""
        shape = shape or self.shape
        return tuple(self.sides[axis] if shape[axis] > 1 else 1 for axis in self._spread)

    def dimensions(self, axes: Iterable[int]) -> tuple[int, ...]:
        """Where these axes are among a value's."""
        return tuple(self._spread.index(axis) for axis in axes if axis in self._spread)

    def offsets(self, shape: Shape | None = None) -> Array:
        """Of the tile's part of an array."""
        offsets = ravel(self.coordinates, shape or self.shape)
        return lax.full(self.lanes(shape), 0, np.int32) if isinstance(offsets, int) else offsets

    def inside(self, shape: Shape | None = None) -> Mask:
        """Which of those offsets exist. Axes that have no tail need no mask."""
        axes = zip(self.coordinates, shape or self.shape, self.sides, strict=True)
        return all_of(*(index < size for index, size, side in axes if size > 1 and size % side))

    def with_mask(self, work: Callable[[Callable[..., Mask]], T]) -> T:
        """Calls `work(inside)`, where `inside` masks nothing if the tile is whole.

        A mask against an odd length would split every vector access into scalar ones. With several
        axes there is nothing to gain, since rows of an odd length start unaligned.
        """
        if len(self.shape) > 1 or self.shape < self.sides or self.shape[0] % self.sides[0] == 0:
            return work(self.inside)
        whole = self.position[0] < self.shape[0] // self.sides[0]
        return lax.cond(whole, lambda: work(lambda shape=None: None), lambda: work(self.inside))

    def _coordinate(self, axis: int) -> Array:
        side, position = self.sides[axis], self.position[axis]
        lanes = tuple(side if other == axis else 1 for other in self._spread)
        if side == 1:
            return lax.full(lanes, position, np.int32)
        within = lax.broadcasted_iota(np.int32, lanes, self._spread.index(axis))
        return within + position * side


def threads_for(shape: Shape, sides: Shape, itemsize: int, vectors: int) -> int:
    """How many threads take a tile, if each is to have this many full loads in flight."""
    if len(shape) > 1 and shape[-1] * itemsize % _VECTOR_BYTES:
        # Unaligned rows are read an element at a time, into a register each.
        itemsize = max(itemsize, _REGISTER_BYTES)
    return prod(sides) * itemsize // (vectors * _VECTOR_BYTES)
