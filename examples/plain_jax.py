"""The operators that the examples use, in plain JAX: a model takes this module for `jax_ops`.

They cover only what the examples ask for: channels last, and indices that are in range.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

relu = jax.nn.relu


def tree_l2_loss(tree: Any) -> Array:
    return sum(jnp.sum(leaf * leaf) for leaf in jax.tree.leaves(tree)) / jnp.float32(2)


def clip_by_global_norm(tree: Any, max_norm: float) -> tuple[Any, Array]:
    norm = jnp.sqrt(2 * tree_l2_loss(tree))
    return jax.tree.map(lambda leaf: leaf * jnp.minimum(1, max_norm / norm), tree), norm


def scatter_nd_max(ref: Array, indices: Array, updates: Array) -> Array:
    return ref.at[tuple(indices.T)].max(updates)


def max_pool3d(x: Array, size: int, stride: int, padding: int = 0, *, data_format: str) -> Array:
    def per_axis(spatial: Any, other: Any) -> tuple[Any, ...]:
        return (*[other] * (x.ndim - 4), spatial, spatial, spatial, other)

    pads = per_axis((padding, padding), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, per_axis(size, 1), per_axis(stride, 1), pads)
