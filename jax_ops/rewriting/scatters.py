"""The rules for scatter add, max and min."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal
from jax.lax import GatherScatterMode

from ..common.combiners import ADD, MAX, MIN, Combiner
from ..ops.scatter import scatter_nd_add, scatter_nd_max, scatter_nd_min
from ..ops.segments import segment_max, segment_min, segment_sum
from .messages import Messages, messages_in
from .rows import Rows, mapped, rows_of_scatter, unless_stray
from .rule import Atom, Left, Producers, Replacement, Rule, producer, types_of

_SCATTERS = {ADD: scatter_nd_add, MAX: scatter_nd_max, MIN: scatter_nd_min}
_SEGMENTS = {ADD: segment_sum, MAX: segment_max, MIN: segment_min}


class _Scatter(NamedTuple):
    layout: Rows
    combiner: Combiner
    is_segments: bool
    """Whether it indexes one axis of an operand that holds only the combiner's identity."""
    messages: Messages | None
    """How the updates are made of the last operands, if they are not given."""


def _rule(combiner: Combiner, equation: JaxprEqn, producers: Producers) -> Replacement:
    layout, (ref, indices, updates) = rows_of_scatter(equation), equation.invars
    is_segments = len(layout.rows) == 1 and _is_identity(ref, combiner, producers)
    # A sum of messages can be added to ref afterwards, which pays if ref is the smaller.
    ref_size, updates_size = (type_.size for type_ in types_of([ref, updates]))
    can_fuse = is_segments or (combiner == ADD and ref_size <= updates_size)
    found = messages_in(updates, layout, combiner, producers) if can_fuse else None
    messages, operands, absorbed = found or (None, [updates], [])
    scatter = _Scatter(layout, combiner, is_segments, messages)
    return Replacement(_scatter, scatter, [ref, indices, *operands], absorbed)


def _is_identity(atom: Atom, combiner: Combiner, producers: Producers) -> bool:
    while equation := producer(atom, producers, "broadcast_in_dim", "pvary"):
        atom = equation.invars[0]
    if not isinstance(atom, Literal) or jnp.ndim(atom.val):
        return False
    return bool(atom.val == combiner.identity(types_of([atom])[0].dtype))


def _scatter(scatter: _Scatter, ref: Array, indices: Array, *operands: Array) -> Array:
    layout, combiner, _, messages = scatter
    strays = []
    # JAX drops an update that breaks the promise, yet gives it a gradient. It clips one into a
    # maximum, yet leaves it out of the count of ties.
    if jnp.issubdtype(ref.dtype, jnp.floating) and (
        layout.mode == GatherScatterMode.PROMISE_IN_BOUNDS
        or (layout.mode == GatherScatterMode.CLIP and combiner != ADD)
    ):
        strays.append(~layout.is_inside(indices))
    if messages and not messages.drops_strays(combiner):
        landing = layout.is_inside(layout.clipped(indices))
        strays.append(landing & ~messages.gather.layout.is_inside(operands[1]))
    ours, theirs = partial(_on_kernels, scatter), partial(_as_in_jax, scatter)
    if not strays:
        return ours(ref, indices, *operands)
    return unless_stray(jnp.array([s.any() for s in strays]), ours, theirs, ref, indices, *operands)


def _on_kernels(scatter: _Scatter, ref: Array, indices: Array, *operands: Array) -> Array:
    layout, combiner, is_segments, messages = scatter
    indices, all_axes = layout.clipped(indices), [True] * len(layout.batch)
    segments = partial(_SEGMENTS[combiner], num_segments=layout.rows[0])
    if messages:
        result = messages.passed(segments, layout, indices[..., 0], *operands)
        return result if is_segments else ref + result
    updates = operands[0].reshape(layout.values_shape)
    if is_segments:
        return mapped(segments, all_axes, layout.has_own_indices)(updates, indices[..., 0])
    scatter_nd = mapped(_SCATTERS[combiner], all_axes, layout.has_own_indices, all_axes)
    return scatter_nd(ref, indices, updates)


def _as_in_jax(scatter: _Scatter, ref: Array, indices: Array, *operands: Array) -> Array:
    layout, combiner, is_segments, messages = scatter
    if is_segments:  # Made here, so that it isn't written when the other branch runs.
        ref = lax.full_like(ref, combiner.identity(ref.dtype))
    updates = messages.as_in_jax(*operands) if messages else operands[0]
    return combiner.scatter(ref, indices, updates, layout.numbers, mode=layout.mode)


def _other_scatter(equation: JaxprEqn, _: Producers) -> Replacement:
    raise Left("only scatter add, max and min have kernels")


RULES: dict[str, Rule] = {
    **{f"scatter-{combiner.name}": partial(_rule, combiner) for combiner in _SCATTERS},
    **dict.fromkeys(["scatter", "scatter-mul", "scatter-sub"], _other_scatter),
}
