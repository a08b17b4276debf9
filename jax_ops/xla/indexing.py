"""A gather that is safe for any index."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def gather_or_zero(
    operand: Array, indices: Array, numbers: lax.GatherDimensionNumbers, sizes: tuple[int, ...]
) -> Array:
    if indices.dtype == np.int64:
        # JAX narrows the indices before it checks them, which would wrap some into range.
        longest = reduce(jax.core.max_dim, (operand.shape[a] for a in numbers.start_index_map))
        indices = jnp.clip(indices, -1, jnp.asarray(longest, np.int64))
    return lax.gather(operand, indices, numbers, sizes, mode="fill", fill_value=0)
