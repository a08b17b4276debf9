"""Calls `cpu/pooling/`."""

from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
from jax import Array, lax

from ..common.windows import as_float
from ..tiling.adaptive import AnyWindow, Divisor
from ..tiling.problems.pooling import PoolPlan
from .library import batches, call


def pool(
    x: Array,
    *,
    windows: tuple[AnyWindow, ...],
    channels_last: bool,
    index_dtype: np.dtype | None,
    plan: PoolPlan,
) -> list[Array]:
    shape = plan.result_shape(x.shape, channels_last)
    results = [(shape, dtype) for dtype in (x.dtype, index_dtype) if dtype is not None]
    return call("pool", [x], results, plan, **_attributes(plan))


def pool_grad(
    grad: Array,
    argmax: Array,
    *,
    windows: tuple[AnyWindow, ...],
    channels_last: bool,
    plan: PoolPlan,
) -> Array:
    shape = plan.result_shape(lax.broadcast_shapes(grad.shape, argmax.shape), channels_last)
    attributes = _attributes(plan) | batches(
        grad.ndim - 3 - channels_last, values=grad, argmax=argmax
    )
    return call("pool_grad", [grad, argmax], [(shape, grad.dtype)], plan, **attributes)[0]


def _average(
    kernel: str,
    x: Array,
    *,
    windows: tuple[AnyWindow, ...],
    divisors: tuple[Divisor, ...],
    channels_last: bool,
    plan: PoolPlan,
) -> Array:
    """A divisor may not fit an integer attribute, so the kernel gets the bits of its float."""
    counts = [count for divisor in plan.problem.divisors for count in divisor or (0, 0)]
    bits = np.array([as_float(count, np.dtype(np.float64)) for count in counts]).view(np.int64)
    results = [(plan.result_shape(x.shape, channels_last), x.dtype)]
    return call(kernel, [x], results, plan, divisors=bits, **_attributes(plan))[0]


avg_pool, avg_pool_grad = partial(_average, "avg_pool"), partial(_average, "avg_pool_grad")


def _attributes(plan: PoolPlan) -> dict[str, Any]:
    return dict(zip(("depth", "height", "width"), map(astuple, plan.problem.windows), strict=True))
