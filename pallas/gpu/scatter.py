"""The scatter and its derivative, without atomics, which drop NaN and add in no fixed order.

The updates are sorted by row, and each thread folds a *chain* of consecutive ones. It applies each
run of equal rows that ends inside its chain, so no row has two writers, and leaves its last run to
the next pass. Each pass is shorter by the chain's length, however the indices repeat. So a sum
is a tree, and its rounding error grows only with the number of passes.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from ...common.combiners import Combiner
from ...common.indexing import flat_rows, update_numbers
from ...common.numerics import sum_dtype
from ...tiling.problems.scatter import ScatterPlan
from ...tiling.profile import Shape, ceil_div, power_of_two_from
from ..scatter import sort_rows
from .launch import Execution, launch
from .program import Buffer, Mask, Program, all_of, register_dtype
from .tile import Index, Tile, repeat, unravel

Combine = Callable[[Array, Array], Array]
Term = Callable[..., Array]
"""An update's values, given the sources, its number, its row, a column, a mask and the plan."""


def scatter(
    ref: Array,
    indices: Array,
    updates: Array,
    *,
    batch_rank: int,
    combiner: Combiner,
    plan: ScatterPlan,
    execution: Execution,
) -> Array:
    rows, held = flat_rows(ref, indices, batch_rank), ref.astype(combiner.accumulator(ref.dtype))
    numbers = update_numbers(ref, indices, updates, batch_rank)
    result = fold("scatter", combiner.step, held, rows, _value, [updates], plan, execution, numbers)
    return result.astype(ref.dtype)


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
    numbers, compared = update_numbers(result, indices, updates, batch_rank), [updates, result]
    return fold("count_ties", jnp.add, zeros, rows, _is_tie, compared, plan, execution, numbers)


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
    def body(program: Program, rows: Buffer, share: Buffer, *buffers: Buffer) -> None:
        *compared, gathered = buffers
        tile = Tile(program, plan.shape, plan.tile, plan.cell, unravel(program.number, plan.grid))
        row = tile.load(rows, (plan.problem.count, 1))
        landing = row * plan.problem.width + tile.coordinates[1]
        lands, width = all_of(tile.inside(), row < plan.problem.rows), plan.cell[1]
        tied = _is_tie(compared, tile.coordinates[0], row, tile.coordinates[1], lands, plan)
        shares = jnp.where(tied, share.load(landing, lands, width=width), 0)
        gathered.store(tile.offsets(), shares, tile.inside())

    (gathered,) = launch(
        body,
        [flat_rows(result, indices, batch_rank), share, updates, result],
        [ShapeDtypeStruct(updates.shape, share.dtype)],
        name="gather_ties",
        programs=plan.tiles,
        threads=plan.threads,
        execution=execution,
    )
    return gathered


def load_row(buffer: Buffer, row: Array, column: Array, mask: Mask, plan: ScatterPlan) -> Array:
    return buffer.load(row * plan.problem.width + column, mask, width=plan.cell[-1])


def _value(
    buffers: Sequence[Buffer], item: Array, row: Array, column: Array, mask: Mask, plan: ScatterPlan
) -> Array:
    return load_row(buffers[0], item, column, mask, plan)


def _is_tie(
    buffers: Sequence[Buffer], item: Array, row: Array, column: Array, mask: Mask, plan: ScatterPlan
) -> Array:
    updates, result = buffers
    update, best = (
        load_row(updates, item, column, mask, plan),
        load_row(result, row, column, mask, plan),
    )
    return update.astype(sum_dtype(update.dtype)) == best.astype(sum_dtype(best.dtype))


def fold(
    name: str,
    combine: Combine,
    target: Array,
    rows: Array,
    term: Term,
    sources: list[Array],
    plan: ScatterPlan,
    execution: Execution,
    numbers: Array | None = None,
) -> Array:
    """Combines each update's term into its row of `target`, in place. `numbers` renumber them."""
    # A radix sort takes a pass for each byte of the key.
    keys = rows.astype(np.promote_types(np.min_scalar_type(plan.problem.rows), np.uint16))
    keys, order = sort_rows(keys, plan.problem.expects_sorted, stable=True)
    operands, span = [order if numbers is None else numbers[order], *sources], 1
    while items := keys.size // span:
        chains, left = ceil_div(items, plan.chain), items // plan.chain
        sides = (min(plan.tile[0], power_of_two_from(chains)), plan.tile[1])
        left_over = [ShapeDtypeStruct((left, plan.problem.width), target.dtype)] if left else []
        *operands, target = launch(
            partial(_fold_chains, plan, combine, term, span, sides),
            [keys, *operands],
            [*left_over, target],
            name=name,
            programs=ceil_div(chains, sides[0]) * plan.grid[1],
            threads=plan.threads,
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
    program: Program,
    keys: Buffer,
    *buffers: Buffer,
) -> None:
    """One pass, whose every item is what is left of `span` sorted updates: their last run.

    Items past the end count as dropped, so a chain that is cut short leaves nothing.
    """
    columns, no_row, items = plan.problem.width, plan.problem.rows, keys.size // span
    *sources, target = buffers
    order = sources.pop(0) if span == 1 else None
    left_over = sources.pop() if items >= plan.chain else None

    shape, width = (ceil_div(items, plan.chain), columns), plan.cell[1]
    position = unravel(program.number, tuple(map(ceil_div, shape, sides)))
    tile = Tile(program, shape, sides, plan.cell, position)
    chain, column = tile.coordinates

    def look_up(step: Index) -> tuple[Array, Array]:
        """An item's row, and where its values lie in the sources."""
        item = chain * plan.chain + step
        exists = all_of(item < items, tile.inside())
        row = keys.load(item * span + (span - 1), exists, no_row).astype(np.int32)
        return row, item if order is None else order.load(item, exists)

    def fold_item(step: Index, state: tuple[Array, ...]) -> tuple[Array, ...]:
        run_row, run, row, source = state
        # Looking one item ahead lets all the loads of a step be in flight together.
        next_row, next_source = look_up(step + 1)
        landing, lands = row * columns + column, row < no_row
        ends = lands & (row != next_row) & (step < plan.chain - 1)
        value = term(sources, source, row, column, lands, plan).astype(run.dtype)
        present = target.load(landing, ends, width=width)
        run = jnp.where(row == run_row, combine(run, value), value)
        target.store(landing, combine(present, run), ends)
        return row, run, next_row, next_source

    no_run = tile.full(no_row, np.int32, 1), tile.full(0, register_dtype(target.dtype))
    start: tuple[Array, ...] = (*no_run, *look_up(0))
    _, run, _, _ = repeat(min(plan.chain, items), fold_item, start)
    if left_over is not None:
        left_over.store(tile.offsets(), run, all_of(chain < items // plan.chain, tile.inside()))
