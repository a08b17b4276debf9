"""Lists a sweep's visits: the runs of sorted updates that share a tile and a block of ref."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...tiling.profile import Shape, ceil_div
from ...tiling.tpu.scatter import SweepPlan


def list_visits(rows: Array, plan: SweepPlan) -> tuple[Array, Array, Shape | Array]:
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
        positions = lax.iota(np.int32, len(blocks))
        return jnp.where(blocks != jnp.roll(blocks, 1), positions, len(blocks))
    wanted = lax.iota(np.int32, block_count)
    positions = jnp.searchsorted(blocks, wanted)
    return jnp.where(blocks.at[positions].get(mode="clip") == wanted, positions, len(blocks))
