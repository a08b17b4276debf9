"""The gradient of max pooling. A thread owns some inputs, and adds what the windows over them send.

Neighbouring inputs lie under much the same windows. So a cell is a few rows of one vector, and each
window's argmax and gradient are loaded once for all of them.
"""

from functools import partial
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from ...common.batches import own_example
from ...common.numerics import sum_dtype
from ...tiling.problems.pooling import PoolPlan
from ...tiling.profile import Shape
from ...tiling.window import Window
from .launch import Execution, launch
from .program import Buffer, Program, all_of
from .tile import Index, Tile, quotient, ravel, repeat, unravel


def pool_grad(
    grad: Array,
    argmax: Array,
    *,
    windows: tuple[Window, ...],
    channels_last: bool,
    plan: PoolPlan,
    execution: Execution,
) -> Array:
    shape = plan.result_shape(lax.broadcast_shapes(grad.shape, argmax.shape), channels_last)
    (result,) = launch(
        partial(_body, plan, [x.shape[: -3 - channels_last] for x in (argmax, grad)]),
        [grad, argmax],
        [ShapeDtypeStruct(shape, grad.dtype)],
        name="pool_grad",
        programs=plan.tiles,
        threads=plan.threads,
        execution=execution,
    )
    return result


def _body(
    plan: PoolPlan,
    batches: list[Shape],
    program: Program,
    grad: Buffer,
    argmax: Buffer,
    result: Buffer,
) -> None:
    windows, channels = plan.problem.windows, plan.problem.channels
    # Vectors run along the last axis: the channels, or if there is only one, W.
    rank = 5 if channels > 1 else 4
    shape, sides, cell, grid = (n[:rank] for n in (plan.shape, plan.tile, plan.cell, plan.grid))
    tile = Tile(program, shape, sides, cell, unravel(program.number, grid))
    volume, lengths, firsts = shape[1:4], cell[1:4], tile.coordinates[1:4]
    rows = [row[1:4] for row in np.ndindex(*cell[:-1], 1)]
    box = tuple(map(_count_candidates, windows, lengths))
    batch = lax.broadcast_shapes(*batches)
    examples = [own_example(tile.coordinates[0], batch, own) for own in batches]

    def visit(step: Index, totals: list[Array]) -> list[Array]:
        candidates = map(_candidate, windows, lengths, firsts, unravel(step, box))
        outputs, exist = zip(*candidates, strict=True)
        mask = all_of(tile.inside(), *exist)

        def load(buffer: Buffer, example: Array) -> Array:
            position = (example, *outputs, *tile.coordinates[4:])
            offsets = tile.full(0, np.int32, 1) + ravel(position, plan.problem.output_shape[:rank])
            return buffer.load(offsets, mask, width=plan.cell[4])

        named, value = map(load, (argmax, grad), examples)  # Neither load waits for the other.
        distance = named - jnp.asarray(ravel(firsts, volume), named.dtype)
        if channels == 1:
            distance -= tile.elements().astype(distance.dtype)
        return [
            jnp.where(distance == ravel(row, volume), total + value.astype(total.dtype), total)
            for row, total in zip(rows, totals, strict=True)
        ]

    totals = repeat(prod(box), visit, [tile.full(0, sum_dtype(grad.dtype))] * len(rows))
    for row, total in zip(rows, totals, strict=True):
        axes = zip(firsts, row, volume, lengths, strict=True)
        before_end = (first + i < n for first, i, n, length in axes if i and n % length)
        offsets = tile.offsets() + ravel(row, volume) * channels
        result.store(offsets, total, all_of(tile.inside(), *before_end))


def _goes_by_tap(window: Window) -> bool:
    """Whether a dilated window has fewer taps than there are windows that span an input."""
    return window.size < window.outputs_over(1)


def _count_candidates(window: Window, length: int) -> int:
    return window.size if _goes_by_tap(window) else window.outputs_over_cell(length)


def _candidate(window: Window, length: int, first: Array, number: Index) -> tuple[Array, Array]:
    """One of the windows that may reach the `length` inputs from `first`; and whether it does."""
    padded, stride = first + window.padding, window.stride
    if _goes_by_tap(window):
        start = padded - number * window.dilation
        output = quotient(start, stride)
        return output, (start >= 0) & (output * stride == start) & (output < window.outputs)
    output = jnp.minimum(quotient(padded + (length - 1), stride), window.outputs - 1) - number
    return output, (output >= 0) & (padded - output * stride < window.span)
