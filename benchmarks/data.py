"""Random operands. Each is seeded, so a case gets the same data whatever else runs."""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

Shape = tuple[int, ...]

_PERIOD = 4_194_301
"""Drawing is slow, so larger arrays repeat. A prime, which lines up with no row or tile."""


def normal(shape: Shape, dtype: DTypeLike = np.float32, seed: int = 0, scale: float = 1) -> Array:
    """For an integer dtype, the numbers are spread eight times as wide and truncated."""
    values = np.random.default_rng(seed).standard_normal(min(prod(shape), _PERIOD), np.float32)
    if jnp.issubdtype(dtype, np.integer):
        values = (8 * values).astype(np.int32)
    return on_device(np.resize((scale * values).astype(np.dtype(dtype)), shape))


def row_indices(count: int, rows: int, pattern: str = "random", dtype: str = "int32") -> Array:
    """`pattern` is "random", "sorted", "equal", "skewed" for a power law, or "dropped" for nine in
    ten out of range."""
    random = np.random.default_rng(2)
    indices = random.integers(10 * rows if pattern == "dropped" else rows, size=count)
    if pattern == "sorted":
        indices.sort()
    if pattern == "equal":
        indices[:] = indices[0]
    if pattern == "skewed":
        indices = random.permutation(rows)[(rows * random.random(count) ** 4).astype(int)]
    return on_device(indices.astype(dtype))


def on_device(values: np.ndarray) -> Array:
    """Always a buffer of JAX's own: NumPy's has huge pages, and is borrowed only if aligned."""
    return jax.device_put(values).copy()
