"""The arithmetic of the threshold, on one tile."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def thresholded(passed: Array, x: Array, limit: np.ndarray, fill: np.ndarray) -> Array:
    """`fill` where x is at most `limit`, in whose dtype they are compared; elsewhere `passed`."""
    shape = jnp.broadcast_shapes(passed.shape, x.shape)
    closed = jnp.broadcast_to(x.astype(limit.dtype), shape) <= limit
    return jnp.where(closed, jnp.full(shape, fill), jnp.broadcast_to(passed, shape))
