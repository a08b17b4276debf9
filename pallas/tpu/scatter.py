"""Scatter max and min, and the kernels of their derivative. Each is a rule for one `sweep`."""

from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics import Extreme, extreme, locate_rows
from ...tiling.sweep import SweepPlan
from .. import Mode
from .sweep import sweep


def scatter(
    ref: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    mode: Extreme,
    plan: SweepPlan,
    execution: Mode,
) -> Array:
    def rule(update: Array, held: Array) -> Array:
        return extreme(mode, held, update)

    rows = _flat_rows(ref, indices, batch_rank)
    return sweep(rule, [ref], rows, updates, name="scatter", plan=plan, execution=execution)


def count_ties(
    result: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    plan: SweepPlan,
    execution: Mode,
) -> Array:
    def rule(update: Array, ties: Array, winner: Array) -> Array:
        return jnp.where(update == winner, ties + 1, ties)

    arrays = [jnp.zeros(result.shape, np.int32), result]
    rows = _flat_rows(result, indices, batch_rank)
    return sweep(rule, arrays, rows, updates, name="count_ties", plan=plan, execution=execution)


def gather_ties(
    share: Array,
    result: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    plan: SweepPlan,
    execution: Mode,
) -> Array:
    def rule(update: Array, share: Array, winner: Array) -> Array:
        return jnp.where(update == winner, share, 0)

    arrays, rows = [share, result], _flat_rows(result, indices, batch_rank)
    return sweep(rule, arrays, rows, updates, name="gather_ties", plan=plan, execution=execution)


def _flat_rows(ref: Array, indices: Array, batch_rank: int) -> Array:
    """Each update's row of the whole batch. A dropped update gets the row after the last."""
    batch, bounds = prod(ref.shape[:batch_rank]), ref.shape[batch_rank:][: indices.shape[-1]]
    rows, inside = locate_rows(indices.reshape(batch, -1, len(bounds)), bounds, np.int32)
    rows += lax.broadcasted_iota(np.int32, rows.shape, 0) * prod(bounds)
    return jnp.where(inside, rows, batch * prod(bounds)).reshape(-1)
