"""Turns a scatter's indices into rows."""

from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..common.numerics import locate_rows


def flat_rows(ref: Array, indices: Array, batch_rank: int) -> Array:
    """Each update's row of the whole batch. A dropped update gets the row after the last."""
    examples = prod(ref.shape[:batch_rank])
    bounds = ref.shape[batch_rank : batch_rank + indices.shape[-1]]
    rows, inside = locate_rows(indices.reshape(examples, -1, len(bounds)), bounds, np.int32)
    rows += lax.broadcasted_iota(np.int32, rows.shape, 0) * prod(bounds)
    return jnp.where(inside, rows, examples * prod(bounds)).reshape(-1)
