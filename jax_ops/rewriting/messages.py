"""Finds the gather, and the multiply by weights, that make a scatter's updates."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from ..common.combiners import ADD, Combiner
from .gathers import Gather
from .rows import Rows, mapped
from .rule import Atom, Left, Producers, producer, types_of


class Messages(NamedTuple):
    """Updates that are made of the operands (data, sources) or (data, sources, weights)."""

    gather: Gather
    weights_rank: int = 0
    """How many of the updates' axes the weights may vary along."""

    def drops_strays(self, combiner: Combiner) -> bool:
        """Whether JAX's result is the same if a source that stays out of range is dropped."""
        mode = self.gather.layout.mode
        adds_zero = combiner == ADD and self.gather.fill_value == 0
        return mode == GatherScatterMode.CLIP or (
            mode == GatherScatterMode.FILL_OR_DROP and adds_zero
        )

    def as_in_jax(self, data: Array, sources: Array, *weights: Array) -> Array:
        rows = self.gather.as_in_jax(data, sources)
        return lax.mul(rows, *weights) if weights else rows

    def passed(
        self, segments: Callable[..., Array], scatter: Rows, ids: Array, *operands: Array
    ) -> Array:
        """Calls a segment function, mapped over the scatter's batch axes."""
        data, sources, *weights = operands
        layout, shape = self.gather.layout, scatter.values_shape[: self.weights_rank]
        weights = [jnp.broadcast_to(w.reshape(w.shape[: len(shape)]), shape) for w in weights]
        # The gather may count as entries the last of the axes that the scatter counts as a batch.
        more = len(scatter.batch) - len(layout.batch)
        return mapped(
            lambda data, ids, sources, weights=None: segments(
                data, ids, sources=sources, weights=weights
            ),
            [True] * len(layout.batch) + [False] * more,
            scatter.has_own_indices,
            [*layout.has_own_indices] + [True] * more,
            *[[True] * len(scatter.batch) for _ in weights],
        )(data, ids, layout.clipped(sources)[..., 0], *weights)


def messages_in(
    updates: Atom, scatter: Rows, combiner: Combiner, producers: Producers
) -> tuple[Messages, list[Atom], list[JaxprEqn]] | None:
    """Also returns their operands, and the equations that make them."""
    if found := _gather_behind(updates, scatter, producers):
        return Messages(found[0]), found[1].invars, [found[1]]
    multiply, (type_,) = producer(updates, producers, "mul"), types_of([updates])
    if not multiply or not jnp.issubdtype(type_.dtype, jnp.floating):
        return None
    # Our kernels don't round a 16-bit product, so they would see other ties.
    if combiner != ADD and type_.dtype.itemsize < 4:
        return None
    for rows, weights in (multiply.invars, multiply.invars[::-1]):
        shape, rank = types_of([weights])[0].shape, len(scatter.batch + scatter.entries)
        rank = max([rank, *(axis + 1 for axis, length in enumerate(shape) if length > 1)])
        # Weights as large as the updates are read whole either way, and XLA fuses that multiply.
        is_small = rank < type_.ndim or not scatter.columns
        if is_small and (found := _gather_behind(rows, scatter, producers)):
            return Messages(found[0], rank), [*found[1].invars, weights], [found[1], multiply]
    return None


def _gather_behind(
    atom: Atom, scatter: Rows, producers: Producers
) -> tuple[Gather, JaxprEqn] | None:
    if not (equation := producer(atom, producers, "gather")):
        return None
    try:
        gather = Gather.of(equation)
    except Left:
        return None
    layout = gather.layout
    fits = (
        len(layout.rows) == len(scatter.rows) == 1
        and types_of([atom])[0].shape == layout.values_shape == scatter.values_shape
        and layout.columns == scatter.columns
        and len(layout.batch) <= len(scatter.batch)
    )
    return (gather, equation) if fits else None
