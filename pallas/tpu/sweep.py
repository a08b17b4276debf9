"""Takes each update to its row of ref: the one kernel behind the scatter and its derivative.

XLA sorts the updates by row, unless ref fits one block. Each grid step then *visits* the updates of
one tile that land in one block of ref. A block is fetched and written once, and only if it is hit.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from ...tiling.profile import Shape, ceil_div
from ...tiling.sweep import SweepPlan
from .. import Mode
from .launch import Ref, launch
from .loops import fold
from .vectors import wide_dtype, widened

Rule = Callable[..., Array]
"""Of an update, and of what each array holds in its row, all widened."""


def sweep(
    rule: Rule,
    arrays: Sequence[Array],
    rows: Array,
    updates: Array,
    *,
    name: str,
    plan: SweepPlan,
    execution: Mode,
) -> Array:
    """Applies `rule` at each update's row of `arrays`; one past the last row drops the update.

    What it returns replaces that row of the first array or, if the plan gathers, the update.
    """
    problem = plan.problem
    replaced = updates if problem.gathers else arrays[0]
    updates = updates.reshape(plan.shape)
    if plan.sorts:
        rows, order = lax.sort_key_val(rows, lax.iota(np.int32, problem.count), is_stable=False)
        updates = _take(updates, order)
    starts, blocks, visits = _list_visits(rows, plan)

    def tile_at(column: Array, visit: Array, starts: Ref, blocks: Ref) -> tuple[Array, Array]:
        return lax.div(starts[visit], np.int32(plan.chunk)), column

    def block_at(column: Array, visit: Array, starts: Ref, blocks: Ref) -> tuple[Array, Array]:
        return blocks[visit], column

    if plan.scalar:
        size = plan.block_rows * problem.width
        ref_blocks = pl.BlockSpec((size,), lambda *at: block_at(*at)[:1], memory_space=pltpu.SMEM)
        operands = [(widened(array).reshape(-1), ref_blocks) for array in arrays]
        operands.append(_in_scalar_tiles(widened(updates), tile_at, plan))
    else:
        ref_blocks = pl.BlockSpec((plan.block_rows, plan.tile[1]), block_at)
        operands = [(array.reshape(problem.rows, problem.width), ref_blocks) for array in arrays]
        operands.append((updates, pl.BlockSpec(plan.tile, tile_at)))

    shape = operands[0][0].shape
    if execution == "checked":
        # The TPU interpreter returns an aliased result padded to whole blocks, whatever its type.
        padding = [(0, -n % side) for n, side in zip(shape, ref_blocks.block_shape, strict=True)]
        operands[0] = (jnp.pad(operands[0][0], padding), ref_blocks)

    memory = pltpu.SMEM if plan.scalar else pltpu.VMEM
    like, result_blocks = operands[-1 if problem.gathers else 0]
    (result,) = launch(
        partial(_kernel, rule, plan),
        [*operands, _in_scalar_tiles(rows, tile_at, plan)],
        [(ShapeDtypeStruct(like.shape, like.dtype), result_blocks)],
        name=name,
        tiles=plan.grid[1:],
        steps=visits,
        tables=[starts, blocks],
        scratch=[memory(spec.block_shape, wide_dtype(array.dtype)) for array, spec in operands],
        in_place=not problem.gathers,
        plan=plan,
        execution=execution,
    )
    if not problem.gathers:
        result = result[tuple(map(slice, shape))]
    else:
        result = result.reshape(-1, problem.width)[: problem.count]
        result = _take(result, jnp.argsort(order, stable=False)) if plan.sorts else result
    return result.astype(replaced.dtype).reshape(replaced.shape)


def _take(array: Array, order: Array) -> Array:
    return array.at[order].get(mode="promise_in_bounds", unique_indices=True)


def _list_visits(rows: Array, plan: SweepPlan) -> tuple[Array, Array, Shape | Array]:
    """Each visit's first update and block, with an entry more for the end; and their number."""
    count = plan.problem.count
    tile_starts = jnp.minimum(lax.iota(np.int32, plan.grid[0] + 1) * plan.chunk, count)
    if not plan.sorts:
        return tile_starts, jnp.zeros_like(tile_starts), plan.grid[:1]
    blocks = jnp.minimum(rows, plan.problem.rows - 1) // plan.block_rows
    firsts = _first_of_each(blocks, ceil_div(plan.problem.rows, plan.block_rows))
    firsts = jnp.where(firsts % plan.chunk == 0, count, firsts)
    starts = jnp.sort(jnp.concatenate([tile_starts, firsts]), stable=False)[: plan.visits + 1]
    return starts, blocks.at[starts].get(mode="clip"), jnp.sum(starts < count, dtype=np.int32)


def _first_of_each(blocks: Array, block_count: int) -> Array:
    """Where each value of a sorted array first occurs, among fillers that point past its end.

    It looks at the updates or at the blocks, whichever are fewer.
    """
    if len(blocks) <= block_count:
        places = lax.iota(np.int32, len(blocks))
        return jnp.where(blocks != jnp.roll(blocks, 1), places, len(blocks))
    wanted = lax.iota(np.int32, block_count)
    places = jnp.searchsorted(blocks, wanted)
    return jnp.where(blocks.at[places].get(mode="clip") == wanted, places, len(blocks))


def _in_scalar_tiles(
    array: Array, tile_at: Callable[..., tuple[Array, Array]], plan: SweepPlan
) -> tuple[Array, pl.BlockSpec]:
    """Gives each tile a row of its own, since a flat array can be cut only at whole vectors."""
    size, flat = plan.chunk * (array.size // len(array)), array.reshape(-1)
    tiles = jnp.pad(flat, (0, -flat.size % size)).reshape(-1, 1, size)
    return tiles, pl.BlockSpec(
        (1, 1, size), lambda *at: (tile_at(*at)[0], 0, 0), memory_space=pltpu.SMEM
    )


def _kernel(rule: Rule, plan: SweepPlan, starts: Ref, blocks: Ref, *refs: Ref) -> None:
    count = (len(refs) - 2) // 2
    (*fetched, fetched_updates), (rows, result) = refs[:count], refs[count : count + 2]
    *arrays, updates = refs[-count:]
    problem, visit = plan.problem, pl.program_id(1)
    start, stop, block = starts[visit], starts[visit + 1], blocks[visit]
    first_update = start - lax.rem(start, np.int32(plan.chunk))

    def copy(source: Ref, target: Ref) -> None:
        if plan.scalar:
            pltpu.sync_copy(source, target)
        else:
            target[...] = source[...].astype(target.dtype)

    def apply(update: Array, _: None) -> None:
        row = rows[0, 0, update]
        lands = row < problem.rows
        row = jnp.where(lands, row - block * plan.block_rows, 0)

        def apply_column(column: list[Array], _: None) -> None:
            source, target = pl.ds(update, 1), pl.ds(row, 1)
            if plan.scalar:
                source = (0, 0, update * problem.width + column[0])
                target = row * problem.width + column[0]
            held = [array[target] for array in arrays]
            value = rule(updates[source], *held)
            if problem.gathers:
                updates[source] = jnp.where(lands, value, 0)
            else:
                arrays[0][target] = jnp.where(lands, value, held[0])

        fold([(0, problem.width if plan.scalar else 1)], apply_column, None)

    @pl.when((visit == 0) | (blocks[jnp.maximum(visit - 1, 0)] != block))
    def _enter_block() -> None:
        for source, target in zip(fetched, arrays, strict=True):
            copy(source, target)

    pl.when(start == first_update)(partial(copy, fetched_updates, updates))
    lax.fori_loop(start - first_update, stop - first_update, apply, None)
    moves_on = stop - first_update == plan.chunk if problem.gathers else blocks[visit + 1] != block
    done = updates if problem.gathers else arrays[0]
    pl.when(moves_on | (stop == problem.count))(partial(copy, done, result))
