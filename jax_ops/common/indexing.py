"""Gathers and scatters in plain JAX that are safe for any index."""

from collections.abc import Callable
from functools import reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .numerics import locate_rows


def gather_or_zero(
    operand: Array, indices: Array, numbers: lax.GatherDimensionNumbers, sizes: tuple[int, ...]
) -> Array:
    if indices.dtype == np.int64:
        # JAX narrows the indices before it checks them, which would wrap some into range.
        longest = reduce(jax.core.max_dim, (operand.shape[a] for a in numbers.start_index_map))
        indices = jnp.clip(indices, -1, jnp.asarray(longest, np.int64))
    return lax.gather(operand, indices, numbers, sizes, mode="fill", fill_value=0)


def gather_rows(ref: Array, indices: Array, batch_rank: int) -> Array:
    """The row of ref at each index, or zeros if it lies outside."""
    first_column = batch_rank + indices.shape[-1]
    if not ref.size:
        return jnp.zeros(indices.shape[:-1] + ref.shape[first_column:], ref.dtype)
    numbers = lax.GatherDimensionNumbers(*_dimension_numbers(ref, indices, batch_rank))
    sizes = (1,) * first_column + ref.shape[first_column:]
    return gather_or_zero(ref, _signed(indices), numbers, sizes)


def scatter_rows(
    scatter: Callable[..., Array], ref: Array, indices: Array, updates: Array, batch_rank: int
) -> Array:
    """Applies one of `lax`'s scatters, which drops an index outside ref."""
    if not ref.size:
        return ref
    numbers = lax.ScatterDimensionNumbers(*_dimension_numbers(ref, indices, batch_rank))
    return scatter(ref, _signed(indices), updates, numbers, mode="drop")


def flat_rows(ref: Array, indices: Array, batch_rank: int) -> Array:
    """Each update's row of the whole batch. A dropped update gets the row after the last."""
    examples = prod(ref.shape[:batch_rank])
    bounds = ref.shape[batch_rank : batch_rank + indices.shape[-1]]
    rows, inside = locate_rows(indices.reshape(examples, -1, len(bounds)), bounds, np.int32)
    rows += lax.broadcasted_iota(np.int32, rows.shape, 0) * prod(bounds)
    return jnp.where(inside, rows, examples * prod(bounds)).reshape(-1)


def _dimension_numbers(ref: Array, indices: Array, batch_rank: int) -> list[tuple[int, ...]]:
    batch = tuple(range(batch_rank))
    rows = tuple(range(batch_rank, batch_rank + indices.shape[-1]))
    columns = tuple(indices.ndim - 1 + axis for axis in range(ref.ndim - len(batch + rows)))
    return [columns, rows, rows, batch, batch]


def _signed(indices: Array) -> Array:
    """An unsigned index that turns negative was past any axis that its signed type can number."""
    return indices.astype(np.int64 if indices.dtype.itemsize == 8 else np.int32)
