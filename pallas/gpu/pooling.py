"""Max pooling. A lane owns one output, and gathers its window.

Both layouts are (batch, D, H, W, channel): channels-first has one channel and a larger batch.
"""

from functools import partial
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from ...numerics import sum_dtype
from ...tiling.pooling import PoolPlan
from ...tiling.profile import Shape, ceil_div
from ...tiling.window import Window
from .. import Mode
from .launch import launch
from .memory import Buffer, Mask, all_of, one_per_thread
from .tile import Index, Tile, quotient, ravel, repeat, unravel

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
    execution: Mode,
) -> list[Array]:
    shape = with_volume(x.shape, plan.shape[1:4], channels_last)
    return launch(
        partial(_program, plan),
        [x],
        [ShapeDtypeStruct(shape, dtype) for dtype in (x.dtype, index_dtype) if dtype is not None],
        name="pool",
        programs=plan.tiles,
        threads=prod(plan.tile) * plan.taps // _LANES_PER_THREAD,
        execution=execution,
    )


def with_volume(shape: Shape, volume: Shape, channels_last: bool) -> Shape:
    first = len(shape) - 3 - channels_last
    return (*shape[:first], *volume, *shape[first + 3 :])


def _program(plan: PoolPlan, number: Array, x: Buffer, y: Buffer, *argmax: Buffer) -> None:
    """Walks the taps in order, `plan.taps` at a time, starting from the first inside the input."""
    windows, channels = plan.problem.windows, plan.problem.channels
    volume = tuple(window.inputs for window in windows)
    box = tuple(window.most_taps for window in windows)

    def with_taps(sizes: Shape, taps: int) -> Shape:
        return (*sizes[:_TAP_AXIS], taps, *sizes[_TAP_AXIS:])

    results = with_taps(plan.shape, 1)
    position = unravel(number, with_taps(plan.grid, 1))
    tile = Tile(with_taps(plan.shape, plan.taps), with_taps(plan.tile, plan.taps), position)
    batch, *outputs, lane, channel = tile.coordinates
    firsts, counts = zip(*map(_taps_inside, windows, outputs), strict=True)
    first_place = ravel(firsts, volume)
    origin = (batch * prod(volume) + first_place) * channels + channel
    inside = tile.inside(results)

    def exists(tap: list[Index]) -> Mask:
        return all_of(*(n > j for j, n in zip(tap, counts, strict=True) if n is not None))

    def visit(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        best, best_reach = state
        tap_number = step * plan.taps + lane if plan.taps > 1 else step
        tap = unravel(tap_number, box)
        reach = ravel((j * w.dilation for j, w in zip(tap, windows, strict=True)), volume)
        in_box = tap_number < prod(box) if prod(box) % plan.taps else None
        value = x.load(origin + reach * channels, all_of(inside, exists(tap), in_box), -np.inf)
        value = value.astype(best.dtype)
        # Not `maximum`, which drops NaN.
        wins = (value > best) | (value != value)
        return jnp.where(wins, value, best), jnp.where(wins, reach, best_reach)

    start = lax.full(tile.lanes(), -np.inf, sum_dtype(x.dtype)), lax.full(tile.lanes(), 0, np.int32)
    best, reach = repeat(ceil_div(prod(box), plan.taps), visit, start)
    has_taps = exists([0, 0, 0])
    if plan.taps > 1:
        reach = _winning_reach(best, reach, tile.dimensions([_TAP_AXIS]))
        best = x.load(origin + reach * channels, all_of(inside, has_taps), -np.inf)

    offsets = tile.offsets(results) if channels > 1 else one_per_thread(tile.offsets(results))
    y.store(offsets, best, inside)
    for buffer in argmax:
        place = first_place + reach
        place = place if has_taps is None else jnp.where(has_taps, place, -1)
        buffer.store(offsets, place, inside)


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
