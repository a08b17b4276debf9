"""Sums of squares over the leaves of a tree. The peer is Optax, or its formula where it is not."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_ops

from ..case import Contest, Function
from ..data import normal, on_device
from ..optional import optax

Tree = list[Array]


def global_norm(leaves: int, elements: int, dtype: str = "float32") -> Contest:
    return _on_a_tree(jax_ops.global_norm, _norm, leaves, elements, dtype)


def tree_l2_loss(leaves: int, elements: int, dtype: str = "float32") -> Contest:
    def plain(tree: Tree) -> Array:
        return jnp.asarray(sum(jnp.sum(leaf * leaf) for leaf in _widened(tree))) / 2

    return _on_a_tree(jax_ops.tree_l2_loss, plain, leaves, elements, dtype)


def clip_by_global_norm(leaves: int, elements: int, dtype: str = "float32") -> Contest:
    max_norm = elements**0.5 / 2  # Half of the norm, so the leaves are scaled.

    def plain(tree: Tree) -> tuple[Tree, Array]:
        norm = _norm(tree)
        scale = jnp.minimum(1, max_norm / norm)
        return [(leaf * scale).astype(dtype) for leaf in tree], norm

    ours = partial(jax_ops.clip_by_global_norm, max_norm=max_norm)
    return _on_a_tree(ours, plain, leaves, elements, dtype)


def _on_a_tree(ours: Function, plain: Function, leaves: int, elements: int, dtype: str) -> Contest:
    """The leaves' sizes are spread evenly over four powers of ten."""
    weights = np.random.default_rng(0).permutation(np.logspace(0, 4, leaves))
    ends = np.cumsum(np.ceil(weights * elements / weights.sum()).astype(int))
    values = np.split(np.asarray(normal((int(ends[-1]),), dtype)), ends[:-1])
    return Contest(operands=([on_device(leaf) for leaf in values],), ours=ours, jax=[plain])


def _norm(tree: Tree) -> Array:
    if optax:
        return optax.tree.norm(_widened(tree))
    return jnp.sqrt(sum(jnp.sum(leaf * leaf) for leaf in _widened(tree)))


def _widened(tree: Tree) -> Tree:
    return [leaf.astype(jnp.promote_types(leaf.dtype, jnp.float32)) for leaf in tree]
