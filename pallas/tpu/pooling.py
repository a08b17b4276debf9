"""Max pooling. A strip of outputs stays in registers while each tap is read with a strided load."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import pallas as pl

from ...common.combiners import MAX
from ...tiling.problems.pooling import PoolPlan
from ...tiling.window import Window
from .launch import Execution, Ref
from .loops import Index, fold
from .staging import Step, launch_pooling


def pool(
    x: Array,
    *,
    windows: tuple[Window, ...],
    channels_last: bool,
    index_dtype: np.dtype | None,
    plan: PoolPlan,
    execution: Execution,
) -> list[Array]:
    return launch_pooling(
        partial(_kernel, plan),
        [x],
        [x.dtype] if index_dtype is None else [x.dtype, index_dtype],
        name="pool",
        channels_last=channels_last,
        plan=plan,
        execution=execution,
    )


def _kernel(plan: PoolPlan, block: Ref, *refs: Ref) -> None:
    *results, staged = refs
    windows, step = plan.problem.windows, Step(plan)
    strides = tuple(window.stride for window in windows)
    lowest = MAX.identity(results[0].dtype).astype(staged.dtype)
    step.stage(block, staged, outside=lowest)

    def pool_strip(corner: list[Index]) -> None:
        strip = tuple(map(pl.ds, corner, plan.strip))
        starts = [
            (of_tile + of_strip) * window.stride - window.padding
            for window, of_tile, of_strip in zip(windows, step.corner, corner[1:], strict=True)
        ]
        best = [jnp.full(plan.strip, lowest)]
        if len(results) > 1:
            origins = step.positions(starts, strides)
            first_index = jnp.broadcast_to(step.flat_index(origins), plan.strip)
            best.append(jnp.broadcast_to(_first_tap(step, windows, origins), plan.strip))

        def take_tap(tap: list[Any], best: list[Array]) -> list[Array]:
            offsets = [j * window.dilation for j, window in zip(tap, windows, strict=True)]
            firsts = [start + offset for start, offset in zip(starts, offsets, strict=True)]
            values = step.read(staged, corner[0], firsts, plan.strip[1:4], strides)
            # The taps come in order, so the first maximum and the last NaN win. Padding never does.
            wins = (values > best[0]) | (values != values)
            found = [values, first_index + step.flat_index(offsets)] if len(best) > 1 else [values]
            return [jnp.where(wins, new, old) for new, old in zip(found, best, strict=True)]

        best = [step.resumed(*pair, strip) for pair in zip(best, results, strict=True)]
        for result, values in zip(results, fold(step.terms, take_tap, best), strict=True):
            result[strip] = values.astype(result.dtype)

    step.for_each_strip(pool_strip)


def _first_tap(step: Step, windows: tuple[Window, ...], origins: list[Array]) -> Array:
    """The argmax of a window that holds only the lowest value: its first tap inside, or -1."""
    firsts, misses = [], []
    for window, origin in zip(windows, origins, strict=True):
        first = jnp.maximum(origin, 0)
        if window.padding and window.dilation > 1:
            first = jnp.where(origin < 0, origin % window.dilation, origin)
        firsts.append(first)
        misses.append(first - jnp.minimum(origin + window.span, window.inputs))
    inside = jnp.maximum(jnp.maximum(misses[0], misses[1]), misses[2]) < 0
    return jnp.where(inside, step.flat_index(firsts), -1)
