"""Reductions of the rows that share an id."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jax_ops
from examples import plain_jax

from ..case import Contest, Function
from ..optional import geometric
from .derived import widened_first
from .scatter import Updates, torch_forms


def segment_max(count: int, width: int, segments: int) -> Contest:
    return extreme(Updates(count, width, segments), "max")


def extreme(updates: Updates, combiner: str, fill: float | None = None) -> Contest:
    """`combiner` is "max" or "min". PyTorch takes part if there is a fill."""
    ours, plain = (getattr(module, f"segment_{combiner}") for module in (jax_ops, jax.ops))
    contest = Contest(
        operands=(updates.values(), updates.indices()),
        ours=partial(ours, num_segments=updates.rows, fill_value=fill),
        jax=[partial(plain, num_segments=updates.rows)],
        tolerance=0,
    )
    if fill is None:
        return contest

    def filled(data: Array, ids: Array) -> Array:
        """Takes a segment for empty if it holds the identity, as an empty one does."""
        identity = plain(data[:0], ids[:0], 1)
        result = plain(data, ids, updates.rows)
        return jnp.where(result == identity, fill, result)

    def in_torch(form: Function, data: Any, ids: Any) -> Any:
        return form(data.new_full((updates.rows, *updates.row), fill), ids, data)

    forms = [partial(in_torch, form) for form in torch_forms(combiner, include_self=False)]
    return replace(contest, jax=[filled], torch=forms, indices=1)


def total(updates: Updates) -> Contest:
    def in_torch(form: Function, data: Any, ids: Any) -> Any:
        return form(data.new_zeros((updates.rows, *updates.row)), ids, data)

    return Contest(
        operands=(updates.values(), updates.indices()),
        ours=partial(jax_ops.segment_sum, num_segments=updates.rows),
        jax=widened_first(partial(jax.ops.segment_sum, num_segments=updates.rows), updates.dtype),
        torch=[partial(in_torch, form) for form in torch_forms("add")],
        indices=1,
    )


def mean(updates: Updates) -> Contest:
    def in_jax(data: Array, ids: Array) -> Array:
        ones = jnp.ones((len(ids), *(1,) * len(updates.row)), data.dtype)
        sums, counts = (jax.ops.segment_sum(x, ids, updates.rows) for x in (data, ones))
        return sums / jnp.maximum(counts, 1)

    def in_torch(sums: Function, data: Any, ids: Any) -> Any:
        counts = ids.bincount(minlength=updates.rows).clamp_(min=1)
        return sums(data, ids) / counts.view(-1, *(1,) * len(updates.row))

    contest = total(updates)
    return replace(
        contest,
        ours=partial(jax_ops.segment_mean, num_segments=updates.rows),
        jax=widened_first(in_jax, updates.dtype),
        torch=[partial(in_torch, form) for form in contest.torch],
    )


def softmax(updates: Updates) -> Contest:
    in_jax = partial(plain_jax.segment_softmax, num_segments=updates.rows)

    def in_torch(logits: Any, ids: Any) -> Any:
        zeros = logits.new_zeros((updates.rows, *updates.row))
        most = torch_forms("max", include_self=False)[0](zeros, ids, logits.detach())
        powers = (logits - most.index_select(0, ids)).exp()
        return powers / torch_forms("add")[0](zeros, ids, powers).index_select(0, ids)

    def on_geometric(logits: Any, ids: Any) -> Any:
        return geometric().utils.softmax(logits, ids, num_nodes=updates.rows)

    return Contest(
        operands=(updates.values(), updates.indices()),
        ours=partial(jax_ops.segment_softmax, num_segments=updates.rows),
        jax=widened_first(in_jax, updates.dtype),
        torch=[in_torch, on_geometric] if geometric() else [in_torch],
        indices=1,
    )


def position(updates: Updates, combiner: str) -> Contest:
    """Of each segment's first "max" or "min". Plain JAX takes two scatters."""

    def in_jax(data: Array, ids: Array) -> Array:
        best = getattr(jax.ops, f"segment_{combiner}")(data, ids, updates.rows)
        positions = jax.lax.broadcasted_iota(jnp.int32, data.shape, 0)
        winners = jnp.where(data == best[ids], positions, len(ids))
        first = jax.ops.segment_min(winners, ids, updates.rows)
        return jnp.where(first < len(ids), first, -1)

    return Contest(
        operands=(updates.values(), updates.indices()),
        ours=partial(getattr(jax_ops, f"segment_arg{combiner}"), num_segments=updates.rows),
        jax=[in_jax],
        tolerance=0,
    )
