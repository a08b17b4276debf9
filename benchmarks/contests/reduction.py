"""Sums of squares. Plain JAX widens halves first, as it must to get the same answer."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_ops

from ..case import Contest
from ..data import Shape, normal
from ..optional import optax, torch


def l2_loss(shape: Shape, dtype: str = "float32") -> Contest:
    return Contest(
        # Scaled so that the sum fits float16.
        operands=(normal(shape, dtype, scale=1 / 64),),
        ours=jax_ops.l2_loss,
        jax=lambda x: (_sum_squares(x) / 2).astype(dtype).reshape(1),
        torch=[
            lambda x: (x.ravel().dot(x.ravel()) / 2).reshape(1),
            lambda x: (x.square().sum() / 2).reshape(1),
        ],
    )


def norm(shape: Shape, axis: int | Shape | None, dtype: str = "float32") -> Contest:
    def with_library_call(x: Any) -> Any:
        return torch.linalg.vector_norm(x if x.is_floating_point() else x.float(), dim=axis)

    return Contest(
        operands=(normal(shape, dtype),),
        ours=partial(jax_ops.euclidean_norm, axis=axis),
        jax=lambda x: jnp.sqrt(_sum_squares(x, axis)).astype(dtype),
        torch=[
            lambda x: with_library_call(x).to(x.dtype),
            lambda x: x.square().sum(axis).sqrt().to(x.dtype),
        ],
    )


def global_norm(leaves: int, elements: int) -> Contest:
    """The leaves' sizes are spread evenly over four powers of ten. The peer is Optax."""
    weights = np.random.default_rng(0).permutation(np.logspace(0, 4, leaves))
    sizes = np.ceil(weights * elements / weights.sum()).astype(int)
    ends = np.cumsum(sizes)
    values = np.split(np.asarray(normal((int(ends[-1]),))), ends[:-1])

    def as_optax_does(tree: list[Array]) -> Array:
        return jnp.sqrt(sum(map(_sum_squares, tree)))

    return Contest(
        operands=([jnp.array(leaf) for leaf in values],),
        ours=jax_ops.global_norm,
        jax=optax.tree.norm if optax else as_optax_does,
    )


def _sum_squares(x: Array, axis: int | Shape | None = None) -> Array:
    return jnp.sum(jnp.square(x.astype(jnp.float32)), axis)
