"""Calls `cpu/scatter/`."""

from math import prod
from typing import Any

import numpy as np
from jax import Array

from ..common.combiners import Combiner
from ..common.edges import Edges
from ..common.indexing import flat_rows
from ..tiling.cpu.edges import SortedPlan
from ..tiling.problems.scatter import ScatterPlan
from .edges import COMBINERS, propagate
from .library import call

_STRATEGIES = {"elements": 0, "indices": 0, "gather": 0, "columns": 1, "rows": 2}


def scatter(
    ref: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    combiner: Combiner,
    plan: ScatterPlan,
) -> Array:
    if isinstance(plan, SortedPlan):  # Each update is the message of an edge.
        target, source = (x.reshape(-1, 1, plan.problem.width) for x in (ref, updates))
        edges = Edges(target, source, flat_rows(ref, indices, batch_rank), None)
        return propagate(edges, combiner=combiner, plan=plan).reshape(ref.shape)
    in_place = not plan.problem.fresh
    operands = (ref, indices, updates) if in_place else (indices, updates)
    attributes = _attributes(ref, indices, batch_rank, plan)
    attributes["combiner"] = COMBINERS.index(combiner)
    return call("scatter", operands, [(ref.shape, ref.dtype)], plan, in_place, **attributes)[0]


def scatter_arg(
    ref: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    combiner: Combiner,
    plan: ScatterPlan,
) -> Array:
    attributes = _attributes(ref, indices, batch_rank, plan)
    attributes["combiner"] = COMBINERS.index(combiner)
    return call("scatter_arg", (indices, updates), [(ref.shape, ref.dtype)], plan, **attributes)[0]


def gather_rows(ref: Array, indices: Array, *, batch_rank: int, plan: ScatterPlan) -> Array:
    rows = (indices.shape[:-1] + ref.shape[batch_rank + indices.shape[-1] :], ref.dtype)
    attributes = _attributes(ref, indices, batch_rank, plan)
    return call("gather_rows", (ref, indices), [rows], plan, **attributes)[0]


def count_ties(
    result: Array, indices: Array, updates: Array, *, batch_rank: int, plan: ScatterPlan
) -> Array:
    operands, counts = (result, indices, updates), (result.shape, np.dtype(np.int32))
    attributes = _attributes(result, indices, batch_rank, plan)
    return call("count_ties", operands, [counts], plan, **attributes)[0]


def share_ties(*operands: Array, batch_rank: int, plan: ScatterPlan) -> Array:
    *_, result, indices, _ = operands
    attributes = _attributes(result, indices, batch_rank, plan)
    return call("share_ties", operands, [(result.shape, result.dtype)], plan, **attributes)[0]


def gather_ties(
    share: Array,
    result: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    plan: ScatterPlan,
) -> Array:
    operands, gradient = (share, result, indices, updates), (updates.shape, updates.dtype)
    attributes = _attributes(result, indices, batch_rank, plan)
    return call("gather_ties", operands, [gradient], plan, **attributes)[0]


def _attributes(ref: Array, indices: Array, batch_rank: int, plan: ScatterPlan) -> dict[str, Any]:
    return {
        "batch": prod(ref.shape[:batch_rank]),
        "bounds": ref.shape[batch_rank : batch_rank + indices.shape[-1]],
        "strategy": _STRATEGIES[plan.strategy],
        "owners": plan.owners,
        "chunk": plan.chunk,
        "copies": plan.copies,
    }
