"""Scatter max and min, and their derivative. The first `batch_rank` axes are batch axes."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..common.combiners import MAX, Combiner
from ..common.numerics import sum_dtype
from .indexing import gather_or_zero


def scatter(
    ref: Array, indices: Array, updates: Array, *, batch_rank: int, combiner: Combiner
) -> Array:
    return _scatter(combiner.scatter, ref, indices, updates, batch_rank)


def scatter_across_devices(
    ref: Array, indices: Array, updates: Array, *, batch_rank: int, combiner: Combiner
) -> Array:
    """The collective that the compiler adds for sharded updates drops NaN, so a flag goes along."""
    result = scatter(ref, indices, updates, batch_rank=batch_rank, combiner=combiner)
    if not jnp.issubdtype(ref.dtype, jnp.floating):
        return result
    ref_flags, update_flags = (jnp.isnan(a).astype(np.uint8) for a in (ref, updates))
    flags = scatter(ref_flags, indices, update_flags, batch_rank=batch_rank, combiner=MAX)
    return jnp.where(flags != 0, np.nan, result)


def count_ties(result: Array, indices: Array, updates: Array, *, batch_rank: int) -> Array:
    ones = jnp.ones(updates.shape, np.int32)
    return _add_ties(ones, result, indices, updates, batch_rank)


def sum_ties(
    tangent: Array, result: Array, indices: Array, updates: Array, *, batch_rank: int
) -> Array:
    wide = tangent.astype(sum_dtype(tangent.dtype))
    return _add_ties(wide, result, indices, updates, batch_rank).astype(tangent.dtype)


def gather_ties(
    share: Array, result: Array, indices: Array, updates: Array, *, batch_rank: int
) -> Array:
    if not result.size:
        return jnp.zeros_like(updates)
    tied = _gather(result, indices, batch_rank) == updates
    return jnp.where(tied, _gather(share, indices, batch_rank), 0)


def _add_ties(
    values: Array, result: Array, indices: Array, updates: Array, batch_rank: int
) -> Array:
    zeros = jnp.zeros(result.shape, values.dtype)
    if not result.size:
        return zeros
    tied = _gather(result, indices, batch_rank) == updates
    return _scatter(lax.scatter_add, zeros, indices, jnp.where(tied, values, 0), batch_rank)


def _scatter(
    combine: Callable[..., Array], ref: Array, indices: Array, updates: Array, batch_rank: int
) -> Array:
    if not ref.size:
        return ref
    numbers = lax.ScatterDimensionNumbers(*_dimension_numbers(ref, indices, batch_rank))
    return combine(ref, _signed(indices), updates, numbers, mode="drop")


def _gather(ref: Array, indices: Array, batch_rank: int) -> Array:
    """Zero for an index outside ref."""
    numbers = lax.GatherDimensionNumbers(*_dimension_numbers(ref, indices, batch_rank))
    first_column = batch_rank + indices.shape[-1]
    sizes = (1,) * first_column + ref.shape[first_column:]
    return gather_or_zero(ref, _signed(indices), numbers, sizes)


def _dimension_numbers(ref: Array, indices: Array, batch_rank: int) -> list[tuple[int, ...]]:
    batch = tuple(range(batch_rank))
    rows = tuple(range(batch_rank, batch_rank + indices.shape[-1]))
    columns = tuple(indices.ndim - 1 + axis for axis in range(ref.ndim - len(batch + rows)))
    return [columns, rows, rows, batch, batch]


def _signed(indices: Array) -> Array:
    """An unsigned index that turns negative was past any axis that its signed type can number."""
    return indices.astype(np.int64 if indices.dtype.itemsize == 8 else np.int32)
