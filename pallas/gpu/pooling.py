"""Max pooling. A lane owns one output, and gathers its window.

Both layouts are (batch, D, H, W, channel): channels-first has one channel and a larger batch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from ...numerics import sum_dtype
from ...tiling.pooling import PoolPlan
from ...tiling.profile import Shape, ceil_div
from ...tiling.window import Window
from .. import Execution
from .launch import Program, Results, launch
from .memory import Buffer, Mask, all_of, one_per_thread
from .tile import Index, Tile, quotient, ravel, repeat, share, unravel

_LANES_PER_THREAD = 8
"""Each has an address, a mask and a running result in registers."""

_TAP_AXIS = 4


def pool(
    x: Array,
    *,
    windows: tuple[Window, ...],
    channels_last: bool,
    index_dtype: np.dtype | None,
    plan: PoolPlan,
    execution: Execution,
) -> list[Array]:
    def run(program: Program, operands: list[Array], results: Results, groups: int) -> list[Array]:
        return launch(
            program,
            operands,
            results,
            name="pool",
            programs=groups * plan.tiles,
            threads=prod(plan.tile) * plan.taps // _LANES_PER_THREAD,
            execution=execution,
        )

    shape = plan.result_shape(x.shape, channels_last)
    results = [
        ShapeDtypeStruct(shape, dtype) for dtype in (x.dtype, index_dtype) if dtype is not None
    ]
    if plan.groups == 1:
        return run(partial(_pool_alone, plan), [x], results, 1)
    nominees = ShapeDtypeStruct((plan.groups, *shape), np.int32)
    nominated = run(partial(_nominate, plan), [x], [nominees], plan.groups)
    return run(partial(_pool_nominees, plan), [x, *nominated], results, 1)


def _pool_alone(plan: PoolPlan, number: Array, x: Buffer, *results: Buffer) -> None:
    task = _Task(plan, number, x)
    task.store(*task.search(task.steps, task.tap), *results)


def _nominate(plan: PoolPlan, number: Array, x: Buffer, nominees: Buffer) -> None:
    """Finds the winners among one group's share of the taps."""
    task = _Task(plan, number, x)
    start, steps = share(task.steps, plan.groups, task.group)
    _, reach = task.search(steps, lambda step: task.tap(start + step))
    nominees.store(task.offsets + task.group * prod(plan.shape), reach, task.inside)


def _pool_nominees(
    plan: PoolPlan, number: Array, x: Buffer, nominees: Buffer, *results: Buffer
) -> None:
    task = _Task(plan, number, x)

    def nominee(step: Index) -> tuple[Array, Mask]:
        group = step * plan.taps + task.lane
        exists = all_of(task.inside, task.has_taps, group < plan.groups)
        reach = nominees.load(task.offsets + group * prod(plan.shape), exists)
        # A group that found nothing names the first tap, which must not be met again.
        return reach, all_of(exists, (reach > 0) | (group == 0))

    task.store(*task.search(ceil_div(plan.groups, plan.taps), nominee), *results)


class _Task:
    """A tile of outputs, with an extra axis for the lanes that share a window.

    A tap is known by its *reach*: how far past the window's first input it lies in the volume.
    """

    def __init__(self, plan: PoolPlan, number: Array, x: Buffer) -> None:
        def with_taps(sizes: Shape, taps: int) -> Shape:
            return (*sizes[:_TAP_AXIS], taps, *sizes[_TAP_AXIS:])

        self.plan, self.x, self.windows = plan, x, plan.problem.windows
        self.volume = plan.problem.input_shape[1:4]
        self.box = tuple(window.most_taps for window in self.windows)
        self.steps = ceil_div(prod(self.box), plan.taps)

        self.group, *position = unravel(number, (plan.groups, *with_taps(plan.grid, 1)))
        self.tile = Tile(
            with_taps(plan.shape, plan.taps), with_taps(plan.tile, plan.taps), position
        )
        self.inside = self.tile.inside(with_taps(plan.shape, 1))
        self.offsets = self.tile.offsets(with_taps(plan.shape, 1))

        batch, *outputs, self.lane, channel = self.tile.coordinates
        firsts, self.counts = zip(*map(_taps_inside, self.windows, outputs), strict=True)
        self.has_taps = self._exists([0, 0, 0])
        self.first_place = ravel(firsts, self.volume)
        self.origin = (batch * prod(self.volume) + self.first_place) * plan.shape[4] + channel

    def tap(self, step: Index) -> tuple[Array, Mask]:
        """The reach of each lane's tap at this step, and whether it has one."""
        lanes, taps = self.plan.taps, prod(self.box)
        number = step * lanes + self.lane if lanes > 1 else step
        tap = unravel(number, self.box)
        in_box = jnp.less(number, taps) if taps % lanes else None
        reach = ravel((j * w.dilation for j, w in zip(tap, self.windows, strict=True)), self.volume)
        return reach, all_of(self.inside, self._exists(tap), in_box)

    def search(
        self, steps: Index, tap: Callable[[Index], tuple[Array, Mask]]
    ) -> tuple[Array, Array]:
        """The value and reach of each window's winner. A lane must meet its taps in order."""

        def visit(step: Index, state: tuple[Array, Array]) -> tuple[Array, Array]:
            best, best_reach = state
            reach, exists = tap(step)
            value = self._load(reach, exists).astype(best.dtype)
            # Not `maximum`, which drops NaN.
            wins = (value > best) | (value != value)
            return jnp.where(wins, value, best), jnp.where(wins, reach, best_reach)

        lowest = lax.full(self.tile.lanes(), -np.inf, sum_dtype(self.x.dtype))
        best, reach = repeat(steps, visit, (lowest, jnp.zeros_like(lowest, np.int32)))
        if self.plan.taps == 1:
            return best, reach
        reach = _winning_reach(best, reach, self.tile.dimensions([_TAP_AXIS]))
        return self._load(reach, all_of(self.inside, self.has_taps)), reach

    def store(self, best: Array, reach: Array, y: Buffer, argmax: Buffer | None = None) -> None:
        offsets = self.offsets if self.plan.problem.channels > 1 else one_per_thread(self.offsets)
        y.store(offsets, best, self.inside)
        if argmax is not None:
            place = self.first_place + reach
            place = place if self.has_taps is None else jnp.where(self.has_taps, place, -1)
            argmax.store(offsets, place, self.inside)

    def _load(self, reach: Array, mask: Mask) -> Array:
        return self.x.load(self.origin + reach * self.plan.problem.channels, mask, -np.inf)

    def _exists(self, tap: Sequence[Index]) -> Mask:
        return all_of(*(n > j for j, n in zip(tap, self.counts, strict=True) if n is not None))


def _taps_inside(window: Window, output: Array) -> tuple[Array, Array | None]:
    """A window's first input, and its number of taps from there; None if all are always inside."""
    start, dilation = output * window.stride - window.padding, window.dilation
    if not window.padding and window.inputs_under(window.outputs) <= window.inputs:
        return start, None
    skipped = quotient(jnp.maximum(-start, 0) + (dilation - 1), dilation)
    first = start + skipped * dilation
    before_end = quotient(window.inputs + dilation - 1 - first, dilation)
    return first, jnp.minimum(window.size - skipped, before_end)


def _winning_reach(values: Array, reach: Array, axes: tuple[int, ...]) -> Array:
    """Among lanes that shared a window: the last NaN, or else the first maximum.

    Floats are compared as integers of the same order, since a float maximum drops NaN.
    """
    integer = np.iinfo(f"int{8 * values.dtype.itemsize}")
    bits, highest = lax.bitcast_convert_type(values, integer.dtype), integer.dtype.type(integer.max)
    is_nan = values != values
    order = jnp.where(is_nan, highest, jnp.where(bits < 0, -(bits & highest), bits))
    leads = order == jnp.max(order, axes, keepdims=True)
    turn = jnp.where(leads, jnp.where(is_nan, -reach, reach), np.iinfo(np.int32).max)
    return jnp.abs(jnp.min(turn, axes, keepdims=True))
