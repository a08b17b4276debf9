"""Calls `cpu/pooling/`."""

from dataclasses import astuple
from itertools import takewhile
from math import prod
from typing import Any

import numpy as np
from jax import Array

from ..tiling.pooling import PoolPlan
from ..tiling.window import UNIT, Window
from .library import call

_LONG_ROW = 32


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
    return call("pool", [x], results, plan, **_with_long_rows(plan))


def pool_grad(
    grad: Array, argmax: Array, *, windows: tuple[Window, ...], channels_last: bool, plan: PoolPlan
) -> Array:
    result = (plan.result_shape(grad.shape, channels_last), grad.dtype)
    return call("pool_grad", [grad, argmax], [result], plan, **_attributes(windows))[0]


def _with_long_rows(plan: PoolPlan) -> dict[str, Any]:
    """Merges the last axes if they are pooled whole, since short rows would not fill a vector."""
    windows, shape, tile = plan.problem.windows, plan.shape, plan.tile
    whole = list(takewhile(_is_pooled_whole, reversed(windows)))
    length, freed = prod(window.inputs for window in whole), len(whole) - 1
    if plan.problem.channels == 1 and length >= _LONG_ROW:
        merged = Window(length, 1, length, length, 0, 1)
        windows = (*[UNIT] * freed, *windows[: -len(whole)], merged)
        shape, tile = ((s[0], *[1] * freed, *s[1 : 4 - freed], 1) for s in (shape, tile))
    return _attributes(windows) | {"shape": shape, "tile": tile}


def _is_pooled_whole(window: Window) -> bool:
    return (window.outputs, window.padding, window.size) == (1, 0, window.inputs)


def _attributes(windows: tuple[Window, ...]) -> dict[str, Any]:
    return dict(zip(("depth", "height", "width"), map(astuple, windows), strict=True))
