"""Scatter max and min, and their derivative, without atomics, which drop NaN and lack dtypes.

The updates are sorted by row, and each lane folds a *chain* of consecutive ones. It applies every
run of equal rows that ends inside its chain, so no row has two writers, and leaves its last run to
the next pass. Each pass is shorter by the chain's length, however the indices repeat.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from ...numerics import Extreme, extreme, sum_dtype
from ...tiling.profile import Shape, ceil_div
from ...tiling.scatter import ScatterPlan
from .. import Execution
from ..scatter import flat_rows
from .launch import launch
from .memory import Buffer, Mask, all_of
from .tile import Tile, repeat, threads_for, unravel

Combine = Callable[[Array, Array], Array]
Term = Callable[..., Array]
"""What an update contributes, given the sources, its offsets, those of its row, and a mask."""


def scatter(
    ref: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    mode: Extreme,
    plan: ScatterPlan,
    execution: Execution,
) -> Array:
    rows = flat_rows(ref, indices, batch_rank)
    return _fold("scatter", partial(extreme, mode), ref, rows, _value, [updates], plan, execution)


def count_ties(
    result: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    plan: ScatterPlan,
    execution: Execution,
) -> Array:
    rows, zeros = flat_rows(result, indices, batch_rank), jnp.zeros(result.shape, np.int32)
    return _fold("count_ties", jnp.add, zeros, rows, _is_tie, [updates, result], plan, execution)


def gather_ties(
    share: Array,
    result: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    plan: ScatterPlan,
    execution: Execution,
) -> Array:
    def program(number: Array, rows: Buffer, share: Buffer, *buffers: Buffer) -> None:
        *compared, gathered = buffers
        tile = Tile(plan.shape, plan.tile, unravel(number, plan.grid))
        update, column = tile.coordinates
        row = rows.load(update, tile.inside((plan.problem.count, 1)))
        landing = row * plan.problem.width + column
        lands = all_of(tile.inside(), row < plan.problem.rows)
        tied = _is_tie(compared, tile.offsets(), landing, lands)
        shares = jnp.where(tied, share.load(landing, lands), 0)
        gathered.store(tile.offsets(), shares, tile.inside())

    (gathered,) = launch(
        program,
        [flat_rows(result, indices, batch_rank), share, updates, result],
        [ShapeDtypeStruct(updates.shape, share.dtype)],
        name="gather_ties",
        programs=plan.tiles,
        threads=threads_for(plan.shape, plan.tile, share.dtype.itemsize, vectors=2),
        execution=execution,
    )
    return gathered


def _value(buffers: Sequence[Buffer], offsets: Array, landing: Array, mask: Mask) -> Array:
    return buffers[0].load(offsets, mask)


def _is_tie(buffers: Sequence[Buffer], offsets: Array, landing: Array, mask: Mask) -> Array:
    updates, result = buffers
    wide = sum_dtype(updates.dtype)
    return updates.load(offsets, mask).astype(wide) == result.load(landing, mask).astype(wide)


def _fold(
    name: str,
    combine: Combine,
    target: Array,
    rows: Array,
    term: Term,
    sources: list[Array],
    plan: ScatterPlan,
    execution: Execution,
) -> Array:
    """Combines each update's term into its row of `target`, in place."""
    # A radix sort takes a pass for each byte of the key.
    keys = rows.astype(np.promote_types(np.min_scalar_type(plan.problem.rows), np.uint16))
    keys, order = lax.sort_key_val(keys, lax.iota(np.int32, keys.size))
    itemsize = plan.problem.itemsize
    vectors = 2 if itemsize > 1 else 1  # A vector of bytes alone fills 16 registers.
    operands, span = [order, *sources], 1
    while items := keys.size // span:
        chains, left = ceil_div(items, plan.chain), items // plan.chain
        sides = (min(plan.tile[0], 1 << (chains - 1).bit_length()), plan.tile[1])
        left_over = [ShapeDtypeStruct((left, plan.problem.width), target.dtype)] if left else []
        *operands, target = launch(
            partial(_fold_chains, plan, combine, term, span, sides),
            [keys, *operands],
            [*left_over, target],
            name=name,
            programs=ceil_div(chains, sides[0]) * plan.grid[1],
            threads=threads_for(plan.shape, sides, itemsize, vectors),
            execution=execution,
        )
        term, span = _value, span * plan.chain
    return target


def _fold_chains(
    plan: ScatterPlan,
    combine: Combine,
    term: Term,
    span: int,
    sides: Shape,
    number: Array,
    keys: Buffer,
    *buffers: Buffer,
) -> None:
    """One pass, whose every item is what is left of `span` sorted updates: their last run.

    Items past the end count as dropped, so a chain that is cut short leaves nothing.
    """
    width, no_row, items = plan.problem.width, plan.problem.rows, keys.size // span
    *sources, target = buffers
    order = sources.pop(0) if span == 1 else None
    left_over = sources.pop() if items >= plan.chain else None

    shape = (ceil_div(items, plan.chain), width)
    tile = Tile(shape, sides, unravel(number, tuple(map(ceil_div, shape, sides))))
    chain, column = tile.coordinates
    in_row = tile.inside((1, width))
    # Small integers that are packed into registers take more instructions, and spill.
    packed = target.dtype.kind in "biu" and target.dtype.itemsize < 4
    held = np.int32 if packed else target.dtype

    def fold_item(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        run_row, run = state
        item = chain * plan.chain + step
        row = keys.load(item * span + (span - 1), item < items, no_row).astype(np.int32)
        source = item if order is None else order.load(item, item < items)
        lands = all_of(row < no_row, in_row)
        value = term(sources, source * width + column, row * width + column, lands).astype(held)

        landing = run_row * width + column
        ends = all_of(row != run_row, run_row < no_row, in_row)
        target.store(landing, combine(target.load(landing, ends).astype(held), run), ends)
        return row, jnp.where(row == run_row, combine(run, value), value)

    start = lax.full(chain.shape, no_row, np.int32), lax.full(tile.lanes(), 0, held)
    _, run = repeat(min(plan.chain, items + 1), fold_item, start)
    if left_over is not None:
        left_over.store(tile.offsets(), run, all_of(chain < items // plan.chain, in_row))
