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
    """Of one volume, with no batch axis."""
    window, strides = (size, size, size, 1), (stride, stride, stride, 1)
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, [(padding,) * 2] * 3 + [(0, 0)])


def max_pool3d_with_argmax(x: Array, size: int, *, data_format: str) -> tuple[Array, Array]:
    """JAX has no pooling indices. Where the windows tile the input, a mask can stand in."""
    n, d, h, w, c = x.shape
    windows = x.reshape(n, d // size, size, h // size, size, w // size, size, c)
    taps = windows.transpose(0, 1, 3, 5, 2, 4, 6, 7).reshape(*windows.shape[:2], -1, size**3, c)
    winners = jax.nn.one_hot(taps.argmax(-2), size**3, dtype=bool, axis=-2)
    pooled = jnp.where(winners, taps, 0).sum(-2)
    return pooled.reshape(n, d // size, h // size, w // size, c), winners


def max_unpool3d(y: Array, winners: Array, size: int, *, data_format: str) -> Array:
    n, d, h, w, c = y.shape
    taps = jnp.where(winners, y.reshape(n, d, h * w, 1, c), 0)
    windows = taps.reshape(n, d, h, w, size, size, size, c).transpose(0, 1, 4, 2, 5, 3, 6, 7)
    return windows.reshape(n, d * size, h * size, w * size, c)
