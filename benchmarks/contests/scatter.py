"""Scatters of a maximum, a minimum or a sum into the rows of ref."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_ops

from ..case import Contest, Function
from ..data import Shape, normal, on_device, row_indices
from .derived import widened_first


@dataclass(frozen=True)
class Updates:
    """`count` rows of `width` elements, each bound for one of `rows` rows."""

    count: int
    width: int
    rows: int
    dtype: str = "float32"
    pattern: str = "random"
    """One of those of `row_indices`."""
    index_dtype: str = "int32"

    def __str__(self) -> str:
        what = f"rows of {self.width}" if self.width > 1 else "elements"
        indices = f"{self.pattern} {self.index_dtype}"
        return f"{self.dtype} {self.count:,} {what} into {self.rows:,}, {indices}"

    @property
    def row(self) -> Shape:
        return (self.width,) if self.width > 1 else ()

    def ref(self) -> Array:
        return normal((self.rows, *self.row), self.dtype, seed=1)

    def indices(self) -> Array:
        return row_indices(self.count, self.rows, self.pattern, self.index_dtype)

    def values(self) -> Array:
        return normal((self.count, *self.row), self.dtype)


def scatter(
    count: int, width: int, rows: int, dtype: str = "float32", pattern: str = "random"
) -> Contest:
    return into_rows(Updates(count, width, rows, dtype, pattern), "max")


def into_rows(updates: Updates, combiner: str) -> Contest:
    """`combiner` is "max", "min" or "add"."""
    ours, dropped = _ours(combiner), updates.pattern == "dropped"
    forms = torch_forms(combiner)
    return Contest(
        operands=(updates.ref(), updates.indices(), updates.values()),
        ours=lambda ref, at, values, **options: ours(ref, at[:, None], values, **options),
        jax=_jax_forms(combiner, updates.dtype, lambda at: at),
        torch=[partial(_dropping, form) for form in forms] if dropped else forms,
        indices=1,
        tolerance=None if combiner == "add" else 0,
        traffic=0 if dropped else None,
    )


def at_coordinates(updates: Updates, combiner: str, grid: Shape) -> Contest:
    """The rows of ref form a grid, and an index has a coordinate for each of its axes."""

    def flattened(form: Function, ref: Any, at: Any, values: Any) -> Any:
        flat = at[:, 0]
        for axis in range(1, len(grid)):
            flat = flat * grid[axis] + at[:, axis]
        return form(ref.flatten(0, len(grid) - 1), flat, values).view_as(ref)

    contest = into_rows(updates, combiner)
    ref, at, values = contest.operands
    coordinates = np.stack(np.unravel_index(np.asarray(at), grid), -1).astype(at.dtype)
    return replace(
        contest,
        operands=(ref.reshape(*grid, *updates.row), on_device(coordinates), values),
        ours=_ours(combiner),
        jax=_jax_forms(combiner, updates.dtype, partial(jnp.unstack, axis=-1)),
        torch=[partial(flattened, form) for form in contest.torch],
    )


def mapped(updates: Updates, combiner: str, batch: int) -> Contest:
    """`batch` such scatters, under `vmap`."""
    count, rows = batch * updates.count, batch * updates.rows
    contest = into_rows(replace(updates, count=count), combiner)
    operands = (replace(updates, rows=rows).ref(), *contest.operands[1:])
    return replace(
        contest,
        operands=tuple(x.reshape(batch, -1, *x.shape[1:]) for x in operands),
        ours=lambda *x, **options: jax.vmap(partial(contest.ours, **options))(*x),
        jax=[jax.vmap(form) for form in contest.jax],
        torch=[partial(_along_axis_1, combiner)],
    )


def scatter_in_place(count: int, width: int, rows: int) -> Contest:
    forms = [
        lambda ref, at, updates: ref.scatter_reduce_(0, _spread(at, updates), updates, "amax"),
        lambda ref, at, updates: ref.index_reduce_(0, at, updates, "amax"),
    ]
    return replace(scatter(count, width, rows), torch=forms, in_place=True, traffic=0)


def torch_forms(combiner: str, **options: Any) -> list[Function]:
    """Each takes ref, the rows' indices and the updates."""
    if combiner == "add":
        return [
            lambda ref, at, x: ref.scatter_add(0, _spread(at, x), x),
            lambda ref, at, x: ref.index_add(0, at, x),
        ]
    return [
        lambda ref, at, x: ref.scatter_reduce(0, _spread(at, x), x, f"a{combiner}", **options),
        lambda ref, at, x: ref.index_reduce(0, at, x, f"a{combiner}", **options),
    ]


def _ours(combiner: str) -> Function:
    return getattr(jax_ops, f"scatter_nd_{combiner}")


def _jax_forms(combiner: str, dtype: str, subscript: Function) -> list[Function]:
    def form(ref: Array, at: Array, values: Array) -> Array:
        return getattr(ref.at[subscript(at)], combiner)(values, mode="drop")

    return widened_first(form, dtype) if combiner == "add" else [form]


def _spread(at: Any, updates: Any) -> Any:
    """An index for each element, as a view: PyTorch has a fast path for that."""
    return at[..., None].expand_as(updates) if updates.ndim > at.ndim else at


def _along_axis_1(combiner: str, ref: Any, at: Any, updates: Any) -> Any:
    reduction = "sum" if combiner == "add" else f"a{combiner}"
    return ref.scatter_reduce(1, _spread(at, updates), updates, reduction)


def _dropping(form: Function, ref: Any, at: Any, updates: Any) -> Any:
    """PyTorch refuses an index that is out of range."""
    kept = (at < len(ref)).nonzero().ravel()
    return form(ref, at[kept], updates.index_select(0, kept))
