"""Tiny calls outside `jit`, each against the fewest calls of jax.numpy that come close to it."""

import jax.numpy as jnp
from jax import Array, lax

import jax_ops

from ..case import Contest, Function
from ..data import normal, row_indices

_SHAPE = (100, 10)


def l2_loss() -> Contest:
    return _eager(jax_ops.l2_loss, lambda x: jnp.sum(x * x, keepdims=True) / 2, normal((1000,)))


def norm() -> Contest:
    return _eager(jax_ops.euclidean_norm, jnp.linalg.norm, normal(_SHAPE))


def relu() -> Contest:
    return _eager(jax_ops.relu, lambda x: jnp.maximum(x, 0), normal(_SHAPE))


def threshold_grad() -> Contest:
    operands = normal(_SHAPE, seed=1), normal(_SHAPE)
    return _eager(jax_ops.threshold_grad, lambda grad, x: jnp.where(x <= 1, 0, grad), *operands)


def pool() -> Contest:
    window = (1, 2, 2, 2)
    return _eager(
        lambda x, implementation: jax_ops.max_pool3d(x, 2, implementation=implementation),
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID"),
        normal((1, 10, 10, 10)),
    )


def scatter() -> Contest:
    rows = row_indices(_SHAPE[0], 20)
    operands = normal((20, _SHAPE[1]), seed=1), rows[:, None], normal(_SHAPE)
    return _eager(jax_ops.scatter_nd_max, lambda ref, _, x: ref.at[rows].max(x), *operands)


def _eager(ours: Function, plain: Function, *operands: Array) -> Contest:
    return Contest(operands=operands, ours=ours, jax=[plain], jit=False, traffic=0)
