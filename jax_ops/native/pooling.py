"""Calls `cpu/pooling/`."""

from dataclasses import astuple
from math import prod
from typing import Any

import numpy as np
from jax import Array, lax

from ..tiling.problems.pooling import PoolPlan
from ..tiling.window import Window
from .library import call


def pool(
    x: Array,
    *,
    windows: tuple[Window, ...],
    channels_last: bool,
    index_dtype: np.dtype | None,
    plan: PoolPlan,
) -> list[Array]:
    shape = plan.result_shape(x.shape, channels_last)
    results = [(shape, dtype) for dtype in (x.dtype, index_dtype) if dtype is not None]
    return call("pool", [x], results, plan, **_attributes(plan))


def pool_grad(
    grad: Array, argmax: Array, *, windows: tuple[Window, ...], channels_last: bool, plan: PoolPlan
) -> Array:
    shape = plan.result_shape(lax.broadcast_shapes(grad.shape, argmax.shape), channels_last)
    attributes = _attributes(plan) | batches(grad.ndim - 3 - channels_last, grad, argmax)
    return call("pool_grad", [grad, argmax], [(shape, grad.dtype)], plan, **attributes)[0]


def batches(rank: int, values: Array, argmax: Array) -> dict[str, Any]:
    """The operands' batch axes, as few as say which examples share what."""
    shapes = values.shape[:rank], argmax.shape[:rank]
    if shapes[0] == shapes[1]:
        shapes = ((prod(shapes[0]),),) * 2
    return dict(zip(("values_batch", "argmax_batch"), shapes, strict=True))


def _attributes(plan: PoolPlan) -> dict[str, Any]:
    return dict(zip(("depth", "height", "width"), map(astuple, plan.problem.windows), strict=True))
