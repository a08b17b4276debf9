"""The gradient of max pooling. A lane owns one input, and adds what the windows over it send.

The inputs between the starts of two neighbouring windows form a *cell*. They lie under much the
same windows, so a tile is viewed as (cell, phase) along each axis, and loads once for a whole cell.
"""

from functools import partial
from itertools import chain
from math import prod

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from ...numerics import sum_dtype
from ...tiling.pooling import PoolPlan
from ...tiling.profile import Shape, ceil_div
from ...tiling.window import Window
from .. import Execution
from .launch import launch
from .memory import Buffer, all_of
from .tile import Index, Tile, quotient, ravel, repeat, unravel

_LANES_PER_THREAD = 16

_MOST_PHASES = 4
"""A thread holds every phase of its cells, and needs several cells to keep loads in flight."""


def pool_grad(
    grad: Array,
    argmax: Array,
    *,
    windows: tuple[Window, ...],
    channels_last: bool,
    plan: PoolPlan,
    execution: Execution,
) -> Array:
    (result,) = launch(
        partial(_program, plan),
        [grad, argmax],
        [ShapeDtypeStruct(plan.result_shape(grad.shape, channels_last), grad.dtype)],
        name="pool_grad",
        programs=plan.tiles,
        threads=prod(plan.tile) // _LANES_PER_THREAD,
        execution=execution,
    )
    return result


def _program(plan: PoolPlan, number: Array, grad: Buffer, argmax: Buffer, result: Buffer) -> None:
    windows, phases = plan.problem.windows, _phases(plan)

    def in_cells(sizes: Shape) -> Shape:
        return tuple(chain(*((ceil_div(n, p), p) for n, p in zip(sizes, phases, strict=True))))

    position = [digit for index in unravel(number, plan.grid) for digit in (index, 0)]
    tile = Tile(in_cells(plan.shape), in_cells(plan.tile), position)
    firsts = [cell * p for cell, p in zip(tile.coordinates[::2], phases, strict=True)]
    inputs = [first + phase for first, phase in zip(firsts, tile.coordinates[1::2], strict=True)]
    place = jnp.asarray(ravel(inputs[1:4], plan.shape[1:4]), argmax.dtype)
    box = tuple(map(_count_candidates, windows, phases[1:4]))

    def visit(step: Array, total: Array) -> Array:
        candidates = map(_candidate, windows, phases[1:4], firsts[1:4], unravel(step, box))
        outputs, exist = zip(*candidates, strict=True)
        offsets = ravel((firsts[0], *outputs, firsts[4]), plan.problem.output_shape)
        mask = all_of(tile.inside(), *exist)
        # Neither load waits for the other.
        named, value = argmax.load(offsets, mask), grad.load(offsets, mask)
        return jnp.where(named == place, total + value.astype(total.dtype), total)

    total = repeat(prod(box), visit, lax.full(tile.lanes(), 0, sum_dtype(grad.dtype)))
    in_last_cells = (i < n for i, n, p in zip(inputs, plan.shape, phases, strict=True) if n % p)
    offsets = jnp.broadcast_to(ravel(inputs, plan.shape), total.shape)
    result.store(offsets, total, all_of(tile.inside(), *in_last_cells))


def _phases(plan: PoolPlan) -> Shape:
    """A cell's length along each axis of the plan: the stride where it divides the tile, else 1."""
    phases = [1] * len(plan.shape)
    for axis, window in reversed(list(enumerate(plan.problem.windows, 1))):
        divides = plan.tile[axis] % window.stride == 0
        if divides and window.dilation == 1 and prod(phases) * window.stride <= _MOST_PHASES:
            phases[axis] = window.stride
    return tuple(phases)


def _goes_by_tap(window: Window) -> bool:
    """Whether a dilated window has fewer taps than there are windows that span an input."""
    return window.size < window.outputs_over(1)


def _count_candidates(window: Window, phases: int) -> int:
    if phases == 1:
        return window.size if _goes_by_tap(window) else window.outputs_over(1)
    last = (window.padding + phases - 1) // window.stride
    first = ceil_div(window.padding - window.span + 1, window.stride)
    return min(window.outputs, last - first + 1)


def _candidate(window: Window, phases: int, first: Array, number: Index) -> tuple[Array, Array]:
    """One of the windows that may reach the cell whose first input is `first`; and if it does."""
    padded, stride = first + window.padding, window.stride
    if _goes_by_tap(window):
        start = padded - number * window.dilation
        output = quotient(start, stride)
        return output, (start >= 0) & (output * stride == start) & (output < window.outputs)
    output = jnp.minimum(quotient(padded + (phases - 1), stride), window.outputs - 1) - number
    return output, (output >= 0) & (padded - output * stride < window.span)
