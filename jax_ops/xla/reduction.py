"""The sum of squares behind the L2 loss and the norm."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..common.numerics import Finish, finished, parts, pick_scale, scales, sum_dtype


def sum_squares(
    *operands: Array, axes: tuple[tuple[int, ...], ...], finish: Finish, dtype: np.dtype
) -> list[Array]:
    """Sums at all three scales. None waits for another, so they can share a pass or collective."""
    wide = sum_dtype(dtype, *(x.dtype for x in operands))

    def at_scale(scale: float) -> Array:
        # XLA would move a constant scale out of the square.
        factor = lax.optimization_barrier(jnp.asarray(scale, wide))
        sums = [
            jnp.sum(jnp.square(part.astype(wide) * factor), reduced)
            for x, reduced in zip(operands, axes, strict=True)
            for part in parts(x)
        ]
        return jnp.sum(jnp.stack(sums), 0)

    return finished(*pick_scale(*map(at_scale, scales(wide))), finish, dtype)
