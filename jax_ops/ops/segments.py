"""`segment_max` and `segment_min`, on the scatter's kernels."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..common.combiners import MAX, MIN, Combiner
from ..core.derivatives import apply
from ..core.dispatch import DispatchOptions, Implementation, dispatch_options
from ..primitives.scatter import Scatter
from .arguments import INTEGERS, Check, surely_less
from .scatter import SCATTER_DTYPES, wide_enough

_CHECKS = {combiner: Check(f"segment_{combiner.name}") for combiner in (MAX, MIN)}


def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    fill_value: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Array:
    """Computes the maximum of the rows of `data` that have each id.

    NaN propagates, and the gradient is shared evenly among ties.

    Args:
      data: An array of floats, integers or bools.
      segment_ids: An integer for each row of `data`, in any order. One outside
        `range(num_segments)` is dropped.
      num_segments: The static number of segments.
      fill_value: The scalar that an empty segment gets, by default -inf or the lowest integer.
        It never competes with data.
      implementation: "native", "pallas" or "xla", which raise NotImplementedError if they can't
        serve the call. None picks the platform's kernel, and falls back to XLA.

    Returns:
      An array of data's dtype, with the shape `(num_segments, *data.shape[1:])`.

    Examples:
      >>> segment_max(jnp.array([-1.0, -3.0, 2.0]), jnp.array([0, 0, 2]), 3, fill_value=0)
      Array([-1.,  0.,  2.], dtype=float32)
    """
    return _segment(MAX, data, segment_ids, num_segments, fill_value, implementation)


def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    fill_value: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Array:
    """Computes the minimum of the rows of `data` that have each id.

    NaN propagates, and the gradient is shared evenly among ties.

    Args:
      data: An array of floats, integers or bools.
      segment_ids: An integer for each row of `data`, in any order. One outside
        `range(num_segments)` is dropped.
      num_segments: The static number of segments.
      fill_value: The scalar that an empty segment gets, by default inf or the highest integer.
        It never competes with data.
      implementation: "native", "pallas" or "xla", which raise NotImplementedError if they can't
        serve the call. None picks the platform's kernel, and falls back to XLA.

    Returns:
      An array of data's dtype, with the shape `(num_segments, *data.shape[1:])`.

    Examples:
      >>> segment_min(jnp.array([1.0, 3.0, 2.0]), jnp.array([0, 0, 2]), 3)
      Array([ 1., inf,  2.], dtype=float32)
    """
    return _segment(MIN, data, segment_ids, num_segments, fill_value, implementation)


def _segment(
    combiner: Combiner,
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    fill_value: ArrayLike | None,
    implementation: Implementation,
) -> Array:
    check = _CHECKS[combiner]
    values = check.array("data", data)
    return _traced_segment(
        values,
        check.indices("segment_ids", segment_ids),
        None if fill_value is None else check.scalar_like("fill_value", fill_value, values.dtype),
        check.integer("num_segments", num_segments),
        combiner,
        dispatch_options(check.operator, implementation),
    )


@partial(jax.jit, static_argnums=(3, 4, 5), inline=True)
def _traced_segment(
    data: Array,
    ids: Array,
    fill: Array | None,
    segments: int,
    combiner: Combiner,
    dispatch: DispatchOptions,
) -> Array:
    check = _CHECKS[combiner]
    check.has_dtype("data", data, SCATTER_DTYPES)
    check.has_dtype("segment_ids", ids, INTEGERS)
    if not data.ndim:
        raise ValueError(check.error("data", "of rank 1 or more", "a scalar"))
    check.has_shape("segment_ids", ids, data.shape[:1], "one for each row of data")
    if surely_less(segments, 0):
        raise ValueError(check.error("num_segments", "at least 0", segments))
    shape = check.allocatable("num_segments", (segments, *data.shape[1:]))
    indices = wide_enough(check, "segment_ids", ids, (segments,))[:, None]
    start = jnp.full(shape, combiner.identity(data.dtype))
    (result,) = apply(Scatter(dispatch, 1, combiner, ref_is_data=False), start, indices, data)
    if fill is None:
        return result

    _, fill = check.one_dtype(("data", "fill_value"), data, fill)
    check.has_shape("fill_value", fill, (), "a scalar")
    nothing, present = jnp.zeros(segments, np.bool_), jnp.ones_like(ids, np.bool_)
    (occupied,) = apply(Scatter(dispatch, 1, MAX), nothing, indices, present)
    return jnp.where(jnp.expand_dims(occupied, range(1, data.ndim)), result, fill)
