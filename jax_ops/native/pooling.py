"""Calls `cpu/pooling/`."""

from dataclasses import astuple
from typing import Any

import numpy as np
from jax import Array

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
    result = (plan.result_shape(grad.shape, channels_last), grad.dtype)
    return call("pool_grad", [grad, argmax], [result], plan, **_attributes(plan))[0]


def _attributes(plan: PoolPlan) -> dict[str, Any]:
    return dict(zip(("depth", "height", "width"), map(astuple, plan.problem.windows), strict=True))
