"""A step of message passing. Each update is an edge, and the peers build every edge's message."""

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


def passing(reduce: Callable[[Updates], Contest], edges: Updates, weighted: bool) -> Contest:
    """`reduce` makes the contest of the reduction alone, of which only the forms are taken."""
    reduction = reduce(replace(edges, count=1))
    senders = row_indices(edges.count, edges.rows, dtype=edges.index_dtype, seed=4)
    weights = [normal((edges.count,), edges.dtype, seed=5)] if weighted else []

    def ours(nodes: Array, ids: Array, sources: Array, weights: Any = None, **options: Any) -> Any:
        return reduction.ours(nodes, ids, sources=sources, weights=weights, **options)

    def peer(gather: Function, form: Function, nodes: Any, ids: Any, *edge: Any) -> Any:
        messages = gather(nodes, edge[0])
        if weighted:
            messages = messages * edge[1].reshape(-1, *(1,) * len(edges.row))
        return form(messages, ids)

    in_jax = partial(peer, lambda nodes, at: nodes[at], reduction.jax[-1])
    in_torch = partial(peer, lambda nodes, at: nodes.index_select(0, at))
    return Contest(
        operands=(edges.ref(), edges.indices(), senders, *weights),
        ours=ours,
        jax=widened_first(in_jax, edges.dtype),
        torch=[partial(in_torch, form) for form in reduction.torch],
        indices=(1, 2),
    )
