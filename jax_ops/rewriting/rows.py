"""Reads a gather or a scatter of `lax` as one of whole rows, which is what our kernels do."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from .rule import Left, require_enough_work, types_of

_NOT_ROWS = "it doesn't index whole rows along the leading axes"


class Rows(NamedTuple):
    """The operand is (*batch, *rows, *columns). The values, which are a gather's result or a
    scatter's updates, are (*batch, *entries, *columns)."""

    batch: tuple[int, ...]
    has_own_indices: tuple[bool, ...]
    """For each batch axis, whether the indices have it too."""
    entries: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    numbers: Any
    """The equation's dimension numbers."""
    mode: GatherScatterMode

    @property
    def values_shape(self) -> tuple[int, ...]:
        return self.batch + self.entries + self.columns

    def clamped(self, indices: Array) -> Array:
        last = np.minimum(np.subtract(self.rows, 1), min(np.iinfo(indices.dtype).max, 2**63 - 1))
        bounds = np.array(last, indices.dtype, ndmin=indices.ndim)
        return lax.min(lax.max(indices, np.zeros_like(bounds)), bounds)

    def clipped(self, indices: Array) -> Array:
        """Clamped, if the mode asks for it."""
        return self.clamped(indices) if self.mode == GatherScatterMode.CLIP else indices

    def is_inside(self, indices: Array) -> Array:
        """For each entry, along all the batch axes. Those that share indices have length 1."""
        shared = [axis for axis, own in enumerate(self.has_own_indices) if not own]
        return lax.expand_dims((self.clamped(indices) == indices).all(-1), shared)


def rows_of_gather(equation: JaxprEqn) -> Rows:
    return _rows(equation, types_of(equation.outvars)[0], equation.params["slice_sizes"])


def rows_of_scatter(equation: JaxprEqn) -> Rows:
    operand, _, updates = types_of(equation.invars)
    window_axes, dropped, _, batching, _ = equation.params["dimension_numbers"]
    lengths = iter(updates.shape[axis] for axis in window_axes)
    window = [1 if axis in dropped + batching else next(lengths) for axis in range(operand.ndim)]
    return _rows(equation, updates, window)


def _rows(equation: JaxprEqn, values: Any, window: Sequence[int]) -> Rows:
    operand, indices, *_ = types_of(equation.invars)
    numbers = equation.params["dimension_numbers"]
    window_axes, dropped, indexed, batching, of_indices = map(tuple, numbers)
    require_enough_work(values.size, prod(indices.shape[:-1]))
    if not indexed or indexed != tuple(range(indexed[0], indexed[0] + len(indexed))):
        raise Left(_NOT_ROWS)
    first, end = indexed[0], indexed[-1] + 1
    entries = indices.shape[len(batching) : -1]
    shared = [axis for axis in range(first) if axis not in batching]
    whole = [1 if axis in indexed + batching else n for axis, n in enumerate(operand.shape)]
    if (
        list(window) != whole
        or any(axis < first for axis in dropped)
        or sorted(zip(batching, of_indices, strict=True))
        != [(axis, n) for n, axis in enumerate(a for a in range(first) if a in batching)]
        or list(window_axes) != [*shared, *range(first + len(entries), values.ndim)]
        or not entries
        or not operand.size
    ):
        raise Left(_NOT_ROWS)
    own = tuple(axis in batching for axis in range(first))
    shape, mode = operand.shape, equation.params["mode"]
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise Left(f"its mode is {mode.name}")
    return Rows(shape[:first], own, entries, shape[first:end], shape[end:], numbers, mode)


def mapped(function: Callable[..., Array], *has_axes: Sequence[bool]) -> Callable[..., Array]:
    """Maps over the batch axes. For each argument, `has_axes` says which of them it has."""
    for has_axis in reversed([*zip(*has_axes, strict=True)]):
        function = jax.vmap(function, tuple(0 if has else None for has in has_axis))
    return function


def unless_stray(
    stray: Array, ours: Callable[..., Array], theirs: Callable[..., Array], *operands: Array
) -> Array:
    """Runs JAX's own step if any index is `stray`.

    This is for the modes in which JAX's value and derivative treat such an index differently, which
    no one kernel can follow. The checkpoint keeps that branch from saving large residuals.
    """
    return lax.cond(_any(stray), jax.checkpoint(theirs), ours, *operands)


@jax.custom_batching.custom_vmap
def _any(flags: Array) -> Array:
    return jnp.any(flags)


@_any.def_vmap
def _any_in_the_whole_batch(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    """A `cond` whose predicate is mapped would run both its branches."""
    return _any(flags), False
