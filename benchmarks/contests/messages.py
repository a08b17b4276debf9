"""Turns a contest of segments into one of message passing, whose peers build every message."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from jax import Array

from ..case import Contest, Function
from ..data import normal, row_indices
from .derived import widened_first
from .scatter import Updates

WEIGHTS = 3
"""Which operand they are. The others are the nodes' features, the receivers and the senders."""


def messages_of(nodes: Any, senders: Any, weights: Any = None) -> Any:
    """A row for each edge, in JAX or in PyTorch."""
    rows = nodes[senders] if isinstance(nodes, Array) else nodes.index_select(0, senders)
    return rows if weights is None else rows * weights.reshape(-1, *(1,) * (rows.ndim - 1))


def passing(reduce: Callable[[Updates], Contest], edges: Updates, weighted: bool) -> Contest:
    """`reduce` makes the contest of the reduction alone, of which only the forms are taken."""
    reduction = reduce(replace(edges, count=1))
    senders = row_indices(edges.count, edges.rows, dtype=edges.index_dtype, seed=4)
    weights = [normal((edges.count,), edges.dtype, seed=5)] if weighted else []

    def ours(nodes: Array, ids: Array, sources: Array, weights: Any = None, **options: Any) -> Any:
        return reduction.ours(nodes, ids, sources=sources, weights=weights, **options)

    def peer(form: Function, nodes: Any, ids: Any, *edge: Any) -> Any:
        return form(messages_of(nodes, *edge), ids)

    return Contest(
        operands=(edges.ref(), edges.indices(), senders, *weights),
        ours=ours,
        jax=widened_first(partial(peer, reduction.jax[-1]), edges.dtype),
        torch=[partial(peer, form) for form in reduction.torch],
        indices=(1, 2),
    )
