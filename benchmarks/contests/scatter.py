"""Scatters of a maximum into the rows of ref."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax import Array

import jax_ops

from ..case import Contest, Function
from ..data import normal, row_indices


def scatter(
    count: int, width: int, rows: int, dtype: str = "float32", pattern: str = "random"
) -> Contest:
    """`pattern` is "random", "sorted", "equal", or "dropped" for nine in ten out of range."""
    row = (width,) if width > 1 else ()
    forms: list[Function] = [
        lambda ref, at, updates: ref.scatter_reduce(0, _spread(at, updates), updates, "amax"),
        lambda ref, at, updates: ref.index_reduce(0, at, updates, "amax"),
    ]
    return Contest(
        operands=(
            normal((rows, *row), dtype, seed=1),
            row_indices(count, rows, pattern),
            normal((count, *row), dtype),
        ),
        ours=_ours,
        jax=[lambda ref, at, updates: ref.at[at].max(updates, mode="drop")],
        torch=[partial(_dropping, form) for form in forms] if pattern == "dropped" else forms,
        indices=1,
        tolerance=0,
        traffic=0 if pattern == "dropped" else None,
    )


def scatter_in_place(count: int, width: int, rows: int) -> Contest:
    forms = [
        lambda ref, at, updates: ref.scatter_reduce_(0, _spread(at, updates), updates, "amax"),
        lambda ref, at, updates: ref.index_reduce_(0, at, updates, "amax"),
    ]
    return replace(scatter(count, width, rows), torch=forms, in_place=True, traffic=0)


def segment_max(count: int, width: int, segments: int) -> Contest:
    return Contest(
        operands=(normal((count, width)), row_indices(count, segments)),
        ours=partial(jax_ops.segment_max, num_segments=segments),
        jax=[partial(jax.ops.segment_max, num_segments=segments)],
        tolerance=0,
    )


def _ours(ref: Array, at: Array, updates: Array, **options: Any) -> Array:
    return jax_ops.scatter_nd_max(ref, at[:, None], updates, **options)


def _spread(at: Any, updates: Any) -> Any:
    """An index for each element, as a view: PyTorch has a fast path for that."""
    return at[:, None].expand_as(updates) if updates.ndim > 1 else at


def _dropping(form: Function, ref: Any, at: Any, updates: Any) -> Any:
    """PyTorch refuses an index that is out of range."""
    kept = (at < len(ref)).nonzero().ravel()
    return form(ref, at[kept], updates.index_select(0, kept))
