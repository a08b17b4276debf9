"""The gradient of max pooling. Each input looks at the windows over it, so nothing is scattered.

Inputs that lie a stride apart lie under neighbouring windows. A tile is therefore taken one phase
of the stride at a time: plain loads of grad and argmax, and one strided store.
"""

from functools import partial
from math import gcd
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from ...tiling.problems.pooling import PoolPlan
from ...tiling.stage import Stage
from ...tiling.window import Window
from .launch import Execution, Ref
from .loops import Index, fold, for_each
from .staging import Step, every, launch_pooling
from .vectors import wide_dtype


def pool_grad(
    grad: Array,
    argmax: Array,
    *,
    windows: tuple[Window, ...],
    channels_last: bool,
    plan: PoolPlan,
    execution: Execution,
) -> Array:
    sums = (plan.tile[0], *(stage.phases * stage.count for stage in plan.stages), plan.tile[4])
    (result,) = launch_pooling(
        partial(_kernel, plan),
        [grad, argmax],
        [grad.dtype],
        name="pool_grad",
        scratch=[pltpu.VMEM(sums, wide_dtype(grad.dtype))],
        channels_last=channels_last,
        plan=plan,
        execution=execution,
    )
    return result


def _kernel(
    plan: PoolPlan,
    grad_block: Ref,
    argmax_block: Ref,
    result: Ref,
    grad: Ref,
    argmax: Ref,
    sums: Ref,
) -> None:
    step, sides = Step(plan), plan.strip[1:4]
    strides = tuple(stage.phases for stage in plan.stages)
    # Along an axis with one window, all the inputs read it.
    counts = tuple(min(stage.run, side) for stage, side in zip(plan.stages, sides, strict=True))
    step.stage(grad_block, grad, outside=0)
    step.stage(argmax_block, argmax, outside=-1)

    def sum_strip(phase: list[Index], corner: list[Index]) -> None:
        in_tile = [p + i * stride for p, i, stride in zip(phase, corner[1:], strides, strict=True)]
        strip = (pl.ds(corner[0], plan.strip[0]), *map(every, strides, in_tile, sides))
        firsts = [a + b for a, b in zip(step.corner, in_tile, strict=True)]
        indices = jnp.broadcast_to(step.flat_index(step.positions(firsts, strides)), plan.strip)
        covers = list(map(_cover, plan.stages, firsts, sides, step.terms))

        def add_window(which: list[Any], total: Array) -> Array:
            outputs = [
                cover.last - i * cover.period for cover, i in zip(covers, which, strict=True)
            ]
            read = partial(
                step.read, example=corner[0], firsts=outputs, counts=counts, strides=(1, 1, 1)
            )
            chosen = jnp.broadcast_to(read(argmax), plan.strip) == indices
            return total + jnp.where(chosen, jnp.broadcast_to(read(grad), plan.strip), 0)

        ranges = [(0, cover.windows) for cover in covers]
        step.add(sums, strip, corner, fold(ranges, add_window, jnp.zeros(plan.strip, np.float32)))

    for_each(strides, lambda phase: step.for_each_strip(partial(sum_strip, phase)))
    result[...] = sums[tuple(map(slice, plan.tile))].astype(result.dtype)


class _Cover(NamedTuple):
    """The windows that have a tap on an input: `last`, and others before it, a `period` apart."""

    last: Index
    period: int
    windows: Index


def _cover(stage: Stage, first: Index, count: int, terms: tuple[Index, Index]) -> _Cover:
    """The windows over the first of `count` inputs of one phase, looking back by `terms`."""
    window = stage.window
    if window.outputs == 1:
        return _Cover(last=0, period=1, windows=1)
    latest, offset = divmod(first + window.padding, window.stride)
    start = jnp.maximum(terms[0], latest - window.outputs + 1)
    reaching = (window.span - offset + window.stride - 1) // window.stride
    stop = jnp.minimum(terms[1], jnp.minimum(reaching, latest + count))

    # Looking back by m windows finds a tap if `offset + m * stride` is a multiple of the dilation.
    common = gcd(window.stride, window.dilation)
    period = window.dilation // common
    if not 1 < period**2 < 2**31:
        return _Cover(latest - start, 1, stop - start)
    solution = offset // common % period * pow(-window.stride // common, -1, period)
    start += (solution - start) % period
    return _Cover(latest - start, period, (stop - start + period - 1) // period)
