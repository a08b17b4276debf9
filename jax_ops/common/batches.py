"""Operands with batch axes of length 1, which stand for every example. `vmap` makes them."""

from collections.abc import Callable
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray

from ..tiling.profile import Shape


def map_batch(function: Callable[..., Array], rank: int, *operands: Array) -> Array:
    """Maps `function` over the first `rank` axes, with no copy of an operand that is shared."""
    if not rank:
        return function(*operands)
    (length,) = lax.broadcast_shapes(*(x.shape[:1] for x in operands))
    axes = [0 if x.shape[0] == length else None for x in operands]
    operands = tuple(x[0] if axis is None else x for x, axis in zip(operands, axes, strict=True))
    return jax.vmap(lambda *rest: map_batch(function, rank - 1, *rest), axes)(*operands)


def own_example(example: Any, batch: Shape, own_batch: Shape) -> Any:
    """Where an operand holds one example of the flattened `batch`. It counts in int32."""
    if own_batch == batch:
        return example
    own = example * 0
    for axis, length in enumerate(own_batch):
        if length > 1:
            digit = lax.rem(lax.div(example, np.int32(prod(batch[axis + 1 :]))), np.int32(length))
            own = own * length + digit
    return own


def summed_to(type_: ShapedArray, cotangent: Array) -> Array:
    """The cotangent of an operand that examples may share."""
    shared = [axis for axis, n in enumerate(type_.shape) if n != cotangent.shape[axis]]
    return jnp.sum(cotangent, shared, keepdims=True) if shared else cotangent
