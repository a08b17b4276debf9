"""Calls `cpu/pooling.cc` and `cpu/pooling_grad.cc`."""

from dataclasses import astuple
from typing import Any

import numpy as np
from jax import Array

from ..tiling.pooling import PoolPlan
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
    shape = _with_planned_volume(x, channels_last, plan)
    results = [(shape, dtype) for dtype in (x.dtype, index_dtype) if dtype is not None]
    return call("pool", [x], results, plan, **_attributes(windows))


def pool_grad(
    grad: Array, argmax: Array, *, windows: tuple[Window, ...], channels_last: bool, plan: PoolPlan
) -> Array:
    result = (_with_planned_volume(grad, channels_last, plan), grad.dtype)
    return call("pool_grad", [grad, argmax], [result], plan, **_attributes(windows))[0]


def _with_planned_volume(array: Array, channels_last: bool, plan: PoolPlan) -> tuple[int, ...]:
    first = array.ndim - 3 - channels_last
    return (*array.shape[:first], *plan.shape[1:4], *array.shape[first + 3 :])


def _attributes(windows: tuple[Window, ...]) -> dict[str, Any]:
    return dict(zip(("depth", "height", "width"), map(astuple, windows), strict=True))
