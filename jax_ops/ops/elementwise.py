"""`threshold`, `relu` and `threshold_grad`."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..common.numerics import sum_dtype
from ..core.derivatives import apply
from ..core.dispatch import DispatchOptions, Implementation, dispatch_options
from ..primitives.elementwise import Constant, Threshold, ThresholdGrad
from .arguments import FLOAT8S, FLOATS, INTEGERS, SUB_BYTE_INTEGERS, Check, Number, surely_differ

_DTYPES = FLOATS + FLOAT8S + INTEGERS + SUB_BYTE_INTEGERS
_ZERO = Number(0, False)
_THRESHOLD_GRAD, _THRESHOLD, _RELU = map(Check, ("threshold_grad", "threshold", "relu"))


def threshold_grad(
    grad: ArrayLike, x: ArrayLike, threshold: float = 1.0, *, implementation: Implementation = None
) -> Array:
    """Computes `where(x <= threshold, 0, grad)`, the gradient of `threshold`.

    A NaN in `x` lets the gradient pass. Where `x <= threshold` the result is 0, even if `grad` is
    NaN or inf. Floats are compared in at least float32, and integers exactly. It follows CANN's
    ThresholdGradV2D.

    Args:
      grad: An array with the dtype of `x`, or a Python scalar. `grad` and `x` broadcast against
        each other, without a copy.
      x: An array of floats or integers.
      threshold: A static number. It may be fractional, or outside the range of an integer `x`.
      implementation: "native", "pallas" or "xla", which raise NotImplementedError if they can't
        serve the call. None picks the platform's kernel, and falls back to XLA.

    Returns:
      An array with the operands' dtype and their broadcast shape.

    Examples:
      >>> threshold_grad(jnp.array([4.5, 4.4, 4.3]), jnp.array([0.2, 1.2, 2.2]))
      Array([0. , 4.4, 4.3], dtype=float32)
    """
    check = _THRESHOLD_GRAD
    return _threshold_grad(
        *check.pair(("grad", "x"), grad, x),
        check.number("threshold", threshold),
        dispatch_options(check.operator, implementation),
    )


def threshold(
    x: ArrayLike,
    threshold: float = 1.0,
    value: float = 0.0,
    *,
    implementation: Implementation = None,
) -> Array:
    """Computes `where(x <= threshold, value, x)`.

    A NaN in `x` is kept. Floats are compared in at least float32, and integers exactly. The
    gradient is 0 where `x <= threshold`, and passes unchanged elsewhere.

    Args:
      x: An array of floats or integers.
      threshold: A static number. It may be fractional, or outside the range of an integer `x`.
      value: The static replacement. An integer `x` must be able to hold it exactly.
      implementation: "native", "pallas" or "xla", which raise NotImplementedError if they can't
        serve the call. None picks the platform's kernel, and falls back to XLA.

    Returns:
      An array with the shape and dtype of `x`.

    Examples:
      >>> threshold(jnp.array([0.5, 1.0, 1.5]), 1.0, -1.0)
      Array([-1. , -1. ,  1.5], dtype=float32)
    """
    check = _THRESHOLD
    return _threshold(
        check.array("x", x),
        check.number("threshold", threshold),
        check.number("value", value),
        dispatch_options(check.operator, implementation),
        check,
    )


def relu(x: ArrayLike, *, implementation: Implementation = None) -> Array:
    """Computes the rectified linear unit, `where(x <= 0, 0, x)`.

    A NaN in `x` is kept. The gradient at 0 is 0.

    Args:
      x: An array of floats or integers.
      implementation: "native", "pallas" or "xla", which raise NotImplementedError if they can't
        serve the call. None picks the platform's kernel, and falls back to XLA.

    Returns:
      An array with the shape and dtype of `x`.

    Examples:
      >>> relu(jnp.array([-1.0, 0.0, 2.0]))
      Array([0., 0., 2.], dtype=float32)
    """
    return _threshold(
        _RELU.array("x", x), _ZERO, _ZERO, dispatch_options("relu", implementation), _RELU
    )


@partial(jax.jit, static_argnums=(2, 3), inline=True)
def _threshold_grad(grad: Array, x: Array, threshold: Number, dispatch: DispatchOptions) -> Array:
    check = _THRESHOLD_GRAD
    grad, x = check.one_dtype(("grad", "x"), grad, x)
    check.has_dtype("x", x, _DTYPES)
    for lengths in zip(grad.shape[::-1], x.shape[::-1], strict=False):
        if 1 not in lengths and surely_differ(*lengths):
            raise ValueError(
                check.error("x", f"broadcastable with grad's shape {grad.shape}", x.shape)
            )
    rank = max(grad.ndim, x.ndim)
    grad, x = (jnp.expand_dims(a, range(rank - a.ndim)) for a in (grad, x))
    check.allocatable("grad and x", jnp.broadcast_shapes(grad.shape, x.shape))
    limit = _limit(threshold.value, x.dtype)
    if limit is None:
        return jnp.broadcast_arrays(grad, x)[0]
    return apply(ThresholdGrad(dispatch, limit, Constant.of(np.zeros((), x.dtype))), grad, x)[0]


@partial(jax.jit, static_argnums=(1, 2, 3, 4), inline=True)
def _threshold(
    x: Array, threshold: Number, value: Number, dispatch: DispatchOptions, check: Check
) -> Array:
    check.has_dtype("x", x, _DTYPES)
    fill = Constant.of(check.exactly("value", value.value, x.dtype))
    limit = _limit(threshold.value, x.dtype)
    return x if limit is None else apply(Threshold(dispatch, limit, fill), x)[0]


def _limit(threshold: float, dtype: np.dtype) -> Constant | None:
    """Returns the threshold in the dtype of the comparison, or None if no integer x is <= it."""
    if jnp.issubdtype(dtype, jnp.floating):
        return Constant.of(_THRESHOLD.exactly("threshold", threshold, sum_dtype(dtype)))
    bounds = jnp.iinfo(dtype)
    if not threshold >= bounds.min:
        return None
    return Constant.of(np.array(math.floor(min(threshold, bounds.max)), dtype))
