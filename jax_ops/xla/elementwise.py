"""The threshold and its gradient."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def threshold(*operands: Array, limit: np.ndarray, fill: np.ndarray) -> Array:
    """The operands are (passed, x), or x alone. `limit` has the dtype in which x is compared."""
    passed, x = operands[0], operands[-1]
    return jnp.where(x.astype(limit.dtype) <= limit, fill, passed)
