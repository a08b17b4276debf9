"""The rules for `lax.reduce_window`, and for the derivatives of its maximum or minimum."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from ..ops.avg_pooling import avg_pool3d
from ..ops.pooling import max_pool3d, max_pool3d_grad_with_argmax, max_pool3d_with_argmax
from .rule import Left, Producers, Replacement, Rule, require_enough_work, types_of

_UNPOOLED = (1, 1, (0, 0), 1)


class _Pool(NamedTuple):
    """The axes before `first` are a batch, and all those from `end` are the channels."""

    first: int
    end: int
    axes: tuple[tuple[Any, ...], ...]
    """The size, stride, padding and dilation along each of three axes."""

    @property
    def attributes(self) -> dict[str, Any]:
        names = ("kernel_size", "stride", "padding", "dilation")
        return dict(zip(names, zip(*self.axes, strict=True), strict=True), data_format="NDHWC")

    def to_3d(self, x: Array) -> Array:
        ones = (1,) * (3 - self.end + self.first)
        space, channels = x.shape[self.first : self.end], prod(x.shape[self.end :])
        return x.reshape(*x.shape[: self.first], *ones, *space, channels)

    def from_3d(self, y: Array, like: Array) -> Array:
        space = y.shape[self.first - self.end - 1 : -1]
        return y.reshape(*like.shape[: self.first], *space, *like.shape[self.end :])


def _pool_of(equation: JaxprEqn) -> _Pool:
    params, x = equation.params, types_of(equation.invars)[-1]
    if any(dilation != 1 for dilation in params.get("base_dilation", ())):
        raise Left("the input is dilated")
    dilations = params.get("window_dilation", (1,) * x.ndim)
    sizes, strides, padding = (
        params[n] for n in ("window_dimensions", "window_strides", "padding")
    )
    axes = list(zip(sizes, strides, map(tuple, padding), dilations, strict=True))
    pooled = [number for number, axis in enumerate(axes) if axis[:3] != _UNPOOLED[:3]]
    if prod(sizes) == 1:
        raise Left("each window has one tap")
    first, end = pooled[0], pooled[-1] + 1
    if end - first > 3:
        raise Left("the window spans more than three axes")
    if any(x.sharding.spec[first:end]):
        raise Left("a pooled axis is sharded")
    require_enough_work(x.size)
    return _Pool(first, end, (*[_UNPOOLED] * (3 - end + first), *axes[first:end]))


def _reversed_order(x: Array) -> Array:
    return -x if jnp.issubdtype(x.dtype, jnp.floating) else ~x


def _max(pool: _Pool, x: Array) -> Array:
    return pool.from_3d(max_pool3d(pool.to_3d(x), **pool.attributes), x)


def _min(pool: _Pool, x: Array) -> Array:
    return _reversed_order(_max(pool, _reversed_order(x)))


def _sum(pool: _Pool, x: Array) -> Array:
    return pool.from_3d(avg_pool3d(pool.to_3d(x), divisor_override=1, **pool.attributes), x)


def _max_gradient(pool: _Pool, grad: Array, x: Array) -> Array:
    volume = pool.to_3d(lax.stop_gradient(x))
    _, argmax = max_pool3d_with_argmax(volume, **pool.attributes)
    sums = max_pool3d_grad_with_argmax(volume, pool.to_3d(grad), argmax, **pool.attributes)
    return sums.reshape(x.shape)


def _max_tangent(pool: _Pool, tangent: Array, x: Array) -> Array:
    return jax.jvp(partial(_max, pool), [lax.stop_gradient(x)], [tangent])[1]


def _min_gradient(pool: _Pool, grad: Array, x: Array) -> Array:
    return _max_gradient(pool, grad, -x)


def _min_tangent(pool: _Pool, tangent: Array, x: Array) -> Array:
    return _max_tangent(pool, tangent, -x)


def _window(function: Callable[..., Array], equation: JaxprEqn, _: Producers) -> Replacement:
    return Replacement(function, _pool_of(equation), equation.invars)


def _derivative(equation: JaxprEqn, _: Producers, **functions: Callable[..., Array]) -> Replacement:
    """`functions` has one for each comparison that may select the winner."""
    return _window(functions[equation.params["select_prim"].name], equation, _)


def _other_window(equation: JaxprEqn, _: Producers) -> Replacement:
    raise Left("it is not a max, min or sum that starts from the identity")


RULES: dict[str, Rule] = {
    "reduce_window_max": partial(_window, _max),
    "reduce_window_min": partial(_window, _min),
    "reduce_window_sum": partial(_window, _sum),
    "select_and_scatter_add": partial(_derivative, ge=_max_gradient, le=_min_gradient),
    "select_and_gather_add": partial(_derivative, ge=_max_tangent, le=_min_tangent),
    "reduce_window": _other_window,
}
