"""Max pooling. A thread owns some outputs, and gathers their windows.

Both layouts are (batch, D, H, W, channel): channels-first has one channel and a larger batch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from ...common.combiners import MAX
from ...common.numerics import sum_dtype
from ...tiling.problems.pooling import PoolPlan, PoolProblem
from ...tiling.profile import Shape, ceil_div, power_of_two_from
from ...tiling.window import Window
from .launch import Execution, launch
from .program import Buffer, Mask, Program, all_of, register_dtype
from .tile import Index, Tile, even_part, quotient, ravel, repeat, unravel

Taps = list[tuple[Array, Mask]]
"""The distance of each of a step's taps, and which cells have that tap."""

_MOST_UNROLLED_TAPS = 3
"""A row of taps this short is read in one step, so that its loads are in flight together."""


def pool(
    x: Array,
    *,
    windows: tuple[Window, ...],
    channels_last: bool,
    index_dtype: np.dtype | None,
    plan: PoolPlan,
    execution: Execution,
) -> list[Array]:
    run = partial(launch, name="pool", threads=plan.threads, execution=execution)
    shape = plan.result_shape(x.shape, channels_last)
    results = [
        ShapeDtypeStruct(shape, dtype) for dtype in (x.dtype, index_dtype) if dtype is not None
    ]
    if plan.groups == 1:
        return run(partial(_pool_alone, plan), [x], results, programs=plan.tiles)
    nominees = ShapeDtypeStruct((plan.groups, *shape), np.int32)
    nominated = run(partial(_nominate, plan), [x], [nominees], programs=plan.tasks)
    return run(partial(_pool_nominees, plan), [x, *nominated], results, programs=plan.tiles)


def _pool_alone(plan: PoolPlan, program: Program, x: Buffer, *results: Buffer) -> None:
    task = _Task(plan, program, x, plan.taps, plan.tap_vector)
    task.store(*task.search(task.steps, task.taps_at), *results)


def _nominate(plan: PoolPlan, program: Program, x: Buffer, nominees: Buffer) -> None:
    """Finds the winners among one group's part of the taps."""
    task = _Task(plan, program, x, plan.taps, plan.tap_vector)
    start, steps = even_part(task.steps, plan.groups, task.group)
    _, distance = task.search(steps, lambda step: task.taps_at(start + step))
    offsets = task.outputs.offsets() + task.group * prod(plan.shape)
    nominees.store(offsets, distance, task.outputs.inside())


def _pool_nominees(
    plan: PoolPlan, program: Program, x: Buffer, nominees: Buffer, *results: Buffer
) -> None:
    side_by_side = min(plan.taps // plan.tap_vector, power_of_two_from(plan.groups))
    task = _Task(plan, program, x, side_by_side, tap_vector=1)

    def nominees_at(step: Index) -> Taps:
        group = step * side_by_side + task.first_tap
        exists = all_of(task.windows.exist, group < plan.groups)
        offsets = task.tile.offsets(task.outputs.shape) + group * prod(plan.shape)
        distance = nominees.load(offsets, exists, width=plan.cell[-1])
        # A group that found nothing names the first tap, which must not be met again.
        return [(distance, all_of(exists, (distance > 0) | (group == 0)))]

    task.store(*task.search(ceil_div(plan.groups, side_by_side), nominees_at), *results)


class _Task:
    """A tile of outputs, with an extra axis for the taps that are read side by side.

    A tap is known by its *distance*: how far past the window's first input it lies in the volume.
    """

    def __init__(
        self, plan: PoolPlan, program: Program, x: Buffer, side_by_side: int, tap_vector: int
    ) -> None:
        self.x, self.side_by_side, self.tap_vector = x, side_by_side, tap_vector
        problem = plan.problem
        self.box = tuple(window.most_taps for window in problem.windows)
        unrolls = side_by_side == 1 and self.box[-1] <= _MOST_UNROLLED_TAPS
        self.unrolled = self.box[-1] if unrolls else 1
        self.steps = ceil_div(prod(self.box), side_by_side * self.unrolled)

        # Vectors run along the last axis: the channels, or if there is only one, the taps.
        self.tap_axis = axis = 4 if problem.channels > 1 else 5

        def with_taps(sizes: Shape, taps: int) -> Shape:
            return (*sizes[:axis], taps, *sizes[axis:])

        self.group, *position = unravel(program.number, (plan.groups, *with_taps(plan.grid, 1)))
        shape, sides = with_taps(plan.shape, side_by_side), with_taps(plan.tile, side_by_side)
        self.tile = Tile(program, shape, sides, with_taps(plan.cell, tap_vector), position)
        self.first_tap = self.tile.coordinates[axis]
        self.outputs, self.windows = self.tile, _Windows(problem, self.tile)
        self.output_windows = self.windows
        if side_by_side > 1:
            self.outputs = self.tile.reduced([axis])
            self.output_windows = _Windows(problem, self.outputs)

    def taps_at(self, step: Index) -> Taps:
        if self.side_by_side == 1:
            *outer, first = unravel(step, (*self.box[:2], self.box[2] // self.unrolled))
            return [self.windows.tap((*outer, first + j)) for j in range(self.unrolled)]
        number, count = step * self.side_by_side + self.first_tap, prod(self.box)
        distance, exists = self.windows.tap(unravel(number, self.box))
        return [(distance, all_of(exists, number < count if count % self.side_by_side else None))]

    def search(self, steps: Index, taps_at: Callable[[Index], Taps]) -> tuple[Array, Array]:
        """The value and distance of each window's winner. A cell must meet its taps in order."""

        def visit(step: Index, state: tuple[Array, Array]) -> tuple[Array, Array]:
            best, best_distance = state
            for distance, exists in taps_at(step):
                value = self.windows.load(self.x, distance, exists).astype(best.dtype)
                # Not `maximum`, which drops NaN.
                wins = (value > best) | (value != value)
                best = jnp.where(wins, value, best)
                best_distance = jnp.where(wins, distance, best_distance)
            return best, best_distance

        dtype = self.x.dtype
        wide = sum_dtype(dtype) if jnp.issubdtype(dtype, jnp.floating) else register_dtype(dtype)
        start = self.tile.full(MAX.identity(dtype).astype(wide), wide), self.tile.full(0, np.int32)
        best, distance = repeat(steps, visit, start)
        if self.side_by_side == 1:
            return best, distance
        if self.tap_vector > 1:
            distance += self.tile.elements()
        distance = self._winner(best, distance)
        return self.output_windows.load(self.x, distance, self.output_windows.exist), distance

    def store(self, best: Array, distance: Array, y: Buffer, argmax: Buffer | None = None) -> None:
        offsets, inside = self.outputs.offsets(), self.outputs.inside()
        y.store(offsets, best, inside)
        if argmax is not None:
            index, exists = self.output_windows.first + distance, self.output_windows.exist
            argmax.store(offsets, index if exists is None else jnp.where(exists, index, -1), inside)

    def _winner(self, values: Array, distance: Array) -> Array:
        """Among the taps that were read side by side: the last NaN, or else the first maximum.

        The plan gives each thread one cell of a window, so a reduced value lines up with the cells.
        """
        order, is_nan = _as_signed(values), values != values
        leads = order == self.tile.reduce("max", order, [self.tap_axis])
        turn = jnp.where(leads, jnp.where(is_nan, -distance, distance), np.iinfo(np.int32).max)
        return jnp.abs(self.tile.reduce("min", turn, [self.tap_axis]))


def _as_signed(values: Array) -> Array:
    """Signed integers in the same order, with NaN on top. A float maximum would drop it."""
    integer = np.iinfo(f"int{8 * values.dtype.itemsize}")
    if values.dtype == integer.dtype:
        return values
    bits, highest = lax.bitcast_convert_type(values, integer.dtype), integer.dtype.type(integer.max)
    if values.dtype.kind == "u":
        return bits ^ ~highest
    return jnp.where(values != values, highest, jnp.where(bits < 0, -(bits & highest), bits))


class _Windows:
    """The window of each cell of a tile, cut to the taps that lie inside the input."""

    def __init__(self, problem: PoolProblem, tile: Tile) -> None:
        self.problem, self.tile, self.volume = problem, tile, problem.input_shape[1:4]
        batch, *outputs = tile.coordinates[:4]
        firsts, self.counts = zip(*map(_taps_inside, problem.windows, outputs), strict=True)
        self.first = ravel(firsts, self.volume)
        """The flat index of the first tap in its volume."""
        self.origin = (batch * prod(self.volume) + self.first) * problem.channels
        if problem.channels > 1:
            self.origin += tile.coordinates[-1]
        self.inside = tile.inside()
        _, self.exist = self.tap((0, 0, 0))

    def tap(self, tap: Sequence[Index]) -> tuple[Array, Mask]:
        along_axes = (j * w.dilation for j, w in zip(tap, self.problem.windows, strict=True))
        exists = (n > j for j, n in zip(tap, self.counts, strict=True) if n is not None)
        return ravel(along_axes, self.volume), all_of(self.inside, *exists)

    def load(self, x: Buffer, distance: Array, mask: Mask) -> Array:
        """One vector for each cell, unless each of its channels has a distance of its own."""
        offsets, lowest = self.origin + distance * self.problem.channels, MAX.identity(x.dtype)
        if len(offsets) > 1:
            return x.load(offsets + self.tile.elements(), mask, lowest)
        return x.load(offsets, mask, lowest, width=self.tile.cell[-1])


def _taps_inside(window: Window, output: Array) -> tuple[Array, Array | None]:
    """A window's first input, and its number of taps from there; None if all are always inside."""
    start, dilation = output * window.stride - window.padding, window.dilation
    if window.is_always_inside:
        return start, None
    skipped = quotient(jnp.maximum(-start, 0) + (dilation - 1), dilation)
    first = start + skipped * dilation
    before_end = quotient(window.inputs + dilation - 1 - first, dilation)
    return first, jnp.minimum(window.size - skipped, before_end)
