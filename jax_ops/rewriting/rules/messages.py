"""Message passing: a scatter whose updates are gathered rows, perhaps times weights.

The kernel reads each row as it combines it, so the array of messages becomes dead code.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.lax import GatherScatterMode

from ...common.combiners import ADD, Combiner
from ...common.edges import Edges, is_under
from ...common.numerics import sum_dtype
from ...core.dispatch import DispatchOptions
from ...primitives.propagate import Propagate, PropagateExtreme
from ..facts import Step, Value, is_in_memory, made_by
from ..rule import Condition, Replacement, Rule
from . import scatters
from .rows import Rows, fits_int32, mapped, rows_of, takes_whole_rows
from .scatters import COMBINERS, starts_from_identity


class _Updates(NamedTuple):
    """A scatter's updates, as the result of `gather`, or of `product` if it has `weights`."""

    gather: Step
    product: Step | None = None
    weights: Value | None = None


def _find_updates(scatter: Step) -> _Updates | None:
    updates = scatter.operands[2]
    if gather := made_by(updates, "gather"):
        return _Updates(gather)
    if product := made_by(updates, "mul"):
        # The weights may be gathered too, as a GCN's degrees are, so the larger factor goes first.
        factors = sorted(product.operands, key=lambda factor: -factor.type.size)
        for rows, weights in (factors, factors[::-1]):
            if gather := made_by(rows, "gather"):
                return _Updates(gather, product, weights)
    return None


def _updates(scatter: Step) -> _Updates:
    found = _find_updates(scatter)
    assert found
    return found


def _lines_up(scatter: Step) -> bool:
    """Whether the gather reads one whole row for each row of updates."""
    gather = _updates(scatter).gather
    if not takes_whole_rows(gather) or not fits_int32(gather):
        return False
    read, written = rows_of(gather), rows_of(scatter)
    return (
        len(read.rows) == len(written.rows) == 1
        and gather.result_type.shape == read.values_shape == written.values_shape
        and scatter.types[2].shape == written.values_shape
        and read.columns == written.columns
        and len(read.batch) <= len(written.batch)
    )


def _weights_rank(scatter: Step) -> int:
    """How many leading axes of the updates the weights may vary along."""
    layout, weights = rows_of(scatter), _updates(scatter).weights
    varying = [axis + 1 for axis, n in enumerate(weights.type.shape) if n > 1] if weights else []
    return max([len(layout.batch + layout.entries), *varying])


def _has_small_weights(scatter: Step) -> bool:
    """Weights as large as the messages are read whole either way, and XLA fuses that product."""
    return _weights_rank(scatter) < scatter.types[2].ndim or not rows_of(scatter).columns


def _multiplies_floats_of_one_dtype(scatter: Step) -> bool:
    if not (product := _updates(scatter).product):
        return True
    dtype = scatter.types[2].dtype
    return jnp.issubdtype(dtype, jnp.floating) and all(t.dtype == dtype for t in product.types)


def _finds_the_same_ties(scatter: Step) -> bool:
    is_rounded = _updates(scatter).product and scatter.types[2].dtype.itemsize < 4
    return COMBINERS[scatter.name] == ADD or not is_rounded


def _keeps_explicit_shardings(scatter: Step) -> bool:
    """The replacement merges the axes of entries, may append a row, and maps over the batch."""
    (gather, _, weights), layout = _updates(scatter), rows_of(scatter)
    types = [*gather.types, scatter.types[1], *([weights.type] if weights else [])]
    if not any(any(type_.sharding.spec) for type_ in (*types, *scatter.types)):
        return True
    of_batch = {tuple(type_.sharding.spec[: len(layout.batch)]) for type_ in types}
    agree = len(of_batch) == 1 or not any(map(any, of_batch))
    return agree and len(layout.entries) == 1 and _fill_row(scatter) is None


def _fill_row(scatter: Step) -> Any:
    """The value that an out-of-range sender reads, unless the kernel can clamp or drop it."""
    gather, product, _ = _updates(scatter)
    if gather.params["mode"] != GatherScatterMode.FILL_OR_DROP:
        return None
    fill = gather.params["fill_value"]
    return None if fill == 0 and COMBINERS[scatter.name] == ADD and not product else fill


@dataclass(frozen=True)
class _Messages:
    read: Rows
    written: Rows
    combiner: Combiner
    adds_to_ref: bool
    weights_rank: int
    fill: Any

    def __call__(self, dispatch: DispatchOptions, /, *operands: Array) -> Array:
        ref, receivers, table, senders, *weights = operands
        read, written = self.read, self.written
        shape = written.values_shape[: self.weights_rank]
        weights = [jnp.broadcast_to(w.reshape(w.shape[: len(shape)]), shape) for w in weights]
        # The gather may count as entries the last of the axes that the scatter counts as a batch.
        more = len(written.batch) - len(read.batch)
        result = mapped(
            lambda *arrays: self._of_one_graph(dispatch, *arrays),
            [True] * len(read.batch) + [False] * more,
            written.has_own_indices,
            [*read.has_own_indices] + [True] * more,
            *[[True] * len(written.batch) for _ in weights],
        )(table, written.normalized(receivers), read.normalized(senders), *weights)
        return ref + result if self.adds_to_ref else result

    def _of_one_graph(
        self,
        dispatch: DispatchOptions,
        table: Array,
        receivers: Array,
        senders: Array,
        weights: Array | None = None,
    ) -> Array:
        written, senders, rows = self.written, senders.ravel(), len(table)
        if self.fill is not None:
            fill_row = jnp.full_like(table[:1], np.array(self.fill).astype(table.dtype))
            table = lax.concatenate([table, fill_row], 0)
            senders = jnp.where(is_under(senders, rows), senders, rows)
        heads = () if weights is None else weights.shape[len(written.entries) :]
        if weights is not None:
            weights = weights.reshape(-1, *heads).astype(sum_dtype(table.dtype))
        start = jnp.full(written.rows + written.columns, self.combiner.identity(table.dtype))
        kernel = (Propagate if self.combiner == ADD else PropagateExtreme)(
            dispatch,
            len(heads),
            self.combiner,
            expects_sorted=written.is_sorted,
            clamps=(written.clamps_reads, self.read.clamps_reads),
        )
        return kernel.over(Edges(start, table, receivers.ravel(), senders, weights))


def _replacement(scatter: Step) -> Replacement:
    gather, _, weights = _updates(scatter)
    messages = _Messages(
        rows_of(gather),
        rows_of(scatter),
        COMBINERS[scatter.name],
        not starts_from_identity(scatter),
        _weights_rank(scatter),
        _fill_row(scatter),
    )
    operands = [*scatter.operands[:2], *gather.operands, *([weights] if weights else [])]
    # A row of fill values is appended to a copy of the table.
    writes_table = messages.fill is not None or not is_in_memory(gather.operands[0])
    return Replacement(messages, operands, writes_table)


def _sum(messages: Array, receivers: Array, mode: str | None = None) -> Array:
    return jax.ops.segment_sum(messages, receivers, 37, mode=mode)


def _max(messages: Array, receivers: Array) -> Array:
    return jax.ops.segment_max(messages, receivers, 37)


RULES = [
    Rule(
        name="messages",
        family="messages",
        primitives=tuple(COMBINERS),
        absorbs="gather",
        conditions=[
            *scatters.CONDITIONS,
            Condition(
                _find_updates,
                "its rows pass through more than one product with weights before their scatter",
                lambda table, senders, receivers: _sum(jnp.tanh(table[senders]), receivers),
            ),
            Condition(
                _lines_up,
                "it doesn't read one whole row for each row that its scatter writes",
                lambda table, senders, receivers: _sum(table[senders, :9], receivers),
            ),
            Condition(
                lambda step: not _updates(step).product or _has_small_weights(step),
                "its weights are as wide as its rows, and XLA fuses that product",
                lambda table, senders, receivers, updates: _sum(
                    updates * table[senders], receivers
                ),
            ),
            Condition(
                _multiplies_floats_of_one_dtype,
                "its product with weights is not one of floats that keeps their dtype",
                lambda table, senders, receivers, weights: _sum(
                    lax.mul(
                        table.astype("float16")[senders],
                        weights.astype("float16")[:, None],
                        out_dtype="float32",
                    ),
                    receivers,
                ),
            ),
            Condition(
                _finds_the_same_ties,
                "JAX rounds a 16-bit product before a maximum or minimum, and the kernel doesn't",
                lambda table, senders, receivers, weights: _max(
                    table.astype("bfloat16")[senders] * weights.astype("bfloat16")[:, None],
                    receivers,
                ),
            ),
            Condition(
                lambda step: COMBINERS[step.name] == ADD or starts_from_identity(step),
                "its maximum or minimum doesn't start from the identity",
                lambda ref, table, senders, receivers: (
                    jnp.ones_like(ref).at[receivers].max(table[senders])
                ),
            ),
            Condition(
                _keeps_explicit_shardings,
                "its operands are sharded in a way that the fused kernel can't follow",
                lambda sharded_images, senders, receivers: sharded_images.at[:, receivers].add(
                    2 * sharded_images[:, senders]
                ),
            ),
        ],
        replacement=_replacement,
        operators=("propagate", "edge_dot"),
        samples=[
            lambda table, senders, receivers, read, write: _sum(
                table.at[senders].get(mode=read), receivers, write
            ),
            lambda table, senders, receivers, weights, read, write: _sum(
                weights[:, None] * table.at[senders].get(mode=read), receivers, write
            ),
            lambda table, senders, receivers, read: _max(
                table.at[senders].get(mode=read), receivers
            ),
            lambda table, senders, receivers, read: jax.ops.segment_min(
                table.at[senders].get(mode=read) * 3, receivers, len(table)
            ),
            lambda ref, table, senders, receivers, write: ref.at[receivers].add(
                jnp.take(table, senders, axis=0, fill_value=2), mode=write
            ),
            lambda ref, table, senders, receivers: (
                jnp.ones_like(ref).at[receivers].add(jnp.take(table, senders, axis=0, fill_value=0))
            ),
            # Attention has a weight for each edge and head.
            lambda table, senders, receivers, updates, read: _sum(
                table.reshape(len(table), 2, -1).at[senders].get(mode=read) * updates[:, :2, None],
                receivers,
            ),
            # A sparse matrix times a vector.
            lambda table, senders, receivers, weights, read: _sum(
                weights * table[:, 0].at[senders].get(mode=read), receivers
            ),
        ],
    )
]
