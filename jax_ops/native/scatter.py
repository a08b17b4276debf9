"""Calls `cpu/scatter.cc`."""

from math import prod
from typing import Any

import jax
import numpy as np
from jax import Array

from ..numerics import Extreme
from ..tiling.scatter import ScatterPlan
from .library import call

_STRATEGIES = {"elements": 0, "indices": 0, "gather": 0, "columns": 1, "rows": 2}


def scatter(
    ref: Array, indices: Array, updates: Array, *, batch_rank: int, mode: Extreme, plan: ScatterPlan
) -> Array:
    operands = (ref, indices, updates)
    return _call("scatter", operands, ref, batch_rank, plan, in_place=True, is_max=mode == "max")


def count_ties(
    result: Array, indices: Array, updates: Array, *, batch_rank: int, plan: ScatterPlan
) -> Array:
    counts = jax.ShapeDtypeStruct(result.shape, np.int32)
    return _call("count_ties", (result, indices, updates), counts, batch_rank, plan)


def gather_ties(
    share: Array,
    result: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    plan: ScatterPlan,
) -> Array:
    return _call("gather_ties", (share, result, indices, updates), updates, batch_rank, plan)


def _call(
    kernel: str,
    operands: tuple[Array, ...],
    like: Array | jax.ShapeDtypeStruct,
    batch_rank: int,
    plan: ScatterPlan,
    **options: Any,
) -> Array:
    ref, indices, _ = operands[-3:]
    (result,) = call(
        kernel,
        operands,
        [(like.shape, like.dtype)],
        plan,
        batch=prod(ref.shape[:batch_rank]),
        bounds=ref.shape[batch_rank : batch_rank + indices.shape[-1]],
        strategy=_STRATEGIES[plan.strategy],
        chunk=plan.chunk,
        copies=plan.copies,
        **options,
    )
    return result
