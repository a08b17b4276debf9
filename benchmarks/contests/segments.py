"""Reductions of the rows that share an id."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jax_ops

from ..case import Contest, Function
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
